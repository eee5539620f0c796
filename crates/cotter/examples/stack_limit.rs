//! Stops the program for GDB when a thread's stack grows past a limit.
//!
//! Run it with `--gdb 0`. In GDB, `monitor limit BYTES` sets the limit, and `monitor depth` shows the
//! most that the thread has used.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use cotter::{Gpr::Rsp, StoppedThread, Thread, Tool, ToolRegister, Trace, arg};

struct StackLimit {
    limit: AtomicU64,
    /// Each thread's first stack pointer, and its lowest.
    top: ToolRegister,
    lowest: ToolRegister,
}

impl Tool for StackLimit {
    type State = ();

    fn thread_start(&self, thread: &mut Thread<Self>) {
        [self.top, self.lowest].into_iter().for_each(|register| register.set(thread[Rsp]));
    }

    fn trace(&'static self, trace: &Trace<Self>) {
        for call in trace.instructions().filter(|it| it.is_call()) {
            call.before().when((Rsp, self.lowest), |(now, lowest)| now < lowest).call(
                arg::Thread,
                |thread| {
                    self.lowest.set(thread[Rsp]);
                    let depth = self.top.get() - thread[Rsp];
                    if depth > self.limit.load(Relaxed) {
                        thread.stop_for_debugger(format!("The stack has grown to {depth} bytes."));
                    }
                },
            );
        }
    }

    fn debugger_command(
        &self,
        threads: &mut [&mut StoppedThread],
        command: &str,
    ) -> Option<String> {
        if command == "depth" {
            return Some(format!(
                "{} bytes",
                threads[0].get(self.top) - threads[0].get(self.lowest)
            ));
        }
        let limit = command.strip_prefix("limit ")?.trim().parse().ok()?;
        self.limit.store(limit, Relaxed);
        Some(format!("Will stop past {limit} bytes."))
    }
}

fn main() -> std::process::ExitCode {
    let [top, lowest] = [(); 2].map(|()| ToolRegister::claim().expect("two are free"));
    cotter::main(StackLimit { limit: u64::MAX.into(), top, lowest })
}
