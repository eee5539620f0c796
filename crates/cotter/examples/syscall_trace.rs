//! Prints each system call that returns, with its first three arguments and its result.

use cotter::{SystemCall, Thread, Tool};

struct SyscallTrace;

impl Tool for SyscallTrace {
    type State = ();

    fn system_call_exit(&self, thread: &mut Thread<Self>, call: &SystemCall, result: &mut i64) {
        let name = call.name().map_or_else(|| format!("syscall_{}", call.number), String::from);
        let [first, second, third, ..] = call.arguments;
        let line = format!("{name}({first:#x}, {second:#x}, {third:#x}) = {result}");
        eprintln!("[{}] {line}", thread.id());
    }
}

fn main() -> std::process::ExitCode {
    cotter::main(SyscallTrace)
}
