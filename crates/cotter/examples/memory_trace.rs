//! Prints every access to memory: the thread, the instruction, R or W, the address and the size.

use std::fmt::Write;

use cotter::{Access, Buffer, Tool, Trace};

#[derive(Clone, Copy)]
struct Record {
    instruction: u64,
    kind: char,
    access: Access,
}

struct MemoryTrace(Buffer<Record>);

impl Tool for MemoryTrace {
    type State = ();

    fn trace(&self, trace: &Trace<Self>) {
        let buffer = self.0;
        for it in trace.instructions() {
            let instruction = it.address();
            for operand in it.memory() {
                let kinds = [('R', operand.is_read()), ('W', operand.is_written())];
                for (kind, _) in kinds.into_iter().filter(|&(_, happens)| happens) {
                    operand.each_access(move |(), access| {
                        buffer.push(Record { instruction, kind, access })
                    });
                }
            }
        }
    }
}

fn print(thread: usize, records: &[Record]) {
    let mut lines = String::new();
    for Record { instruction, kind, access: Access { address, size } } in records {
        let _ = writeln!(lines, "{thread} {instruction:#x} {kind} {address:#x} {size}");
    }
    eprint!("{lines}");
}

fn main() -> std::process::ExitCode {
    cotter::main(MemoryTrace(Buffer::new(1 << 14, print)))
}
