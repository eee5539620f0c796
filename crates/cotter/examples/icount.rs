//! Counts the instructions that a program executes, over all its threads.

use std::io::{self, Write};

use cotter::{Counter, Report, Tool, Trace};

struct Icount(Counter);

impl Tool for Icount {
    type State = ();

    fn trace(&self, trace: &Trace<Self>) {
        for instruction in trace.instructions() {
            instruction.add(&self.0, 1);
        }
    }

    fn finish(&self, report: &mut Report) -> io::Result<()> {
        writeln!(report, "{} instructions", self.0.get())
    }
}

fn main() -> std::process::ExitCode {
    cotter::main(Icount(Counter::new()))
}
