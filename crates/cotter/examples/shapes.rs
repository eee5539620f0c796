//! Five routines in the shapes that real tools use, as plain closures. The benchmark times them.

use std::collections::HashMap;
use std::io::{self, Write};
use std::sync::Mutex;

use cotter::{Exit, Report, StoppedThread, Tool, Trace, arg};

#[derive(Clone, Copy, clap::ValueEnum)]
enum Shape {
    /// A straight-line leaf before every instruction
    Ins,
    /// A straight-line leaf with a constant argument, once a block
    Bbl,
    /// A short hot path and a rarer call, on every memory operand
    Cache,
    /// A leaf with branches, on every conditional branch
    Branch,
    /// A standard container that sometimes allocates, on every call
    Map,
}

#[derive(clap::Args)]
struct Shapes {
    /// The routine to insert
    #[arg(long, value_enum)]
    shape: Shape,
    #[arg(skip)]
    events_and_misses: Mutex<(u64, u64)>,
}

struct Analysis {
    events: u64,
    misses: u64,
    lines: [[u64; 2]; 512],
    counters: [u8; 4096],
    calls: HashMap<u64, u64>,
}

impl Default for Analysis {
    fn default() -> Self {
        Self { events: 0, misses: 0, lines: [[0; 2]; _], counters: [0; _], calls: HashMap::new() }
    }
}

#[inline(never)]
fn fill(set: &mut [u64; 2], line: u64, misses: &mut u64) {
    *misses += u64::from(set[1] != line);
    *set = [line, set[0]];
}

impl Analysis {
    fn touch(&mut self, address: u64) {
        let line = address >> 6;
        let set = &mut self.lines[line as usize % 512];
        self.events += 1;
        if set[0] != line {
            fill(set, line, &mut self.misses);
        }
    }

    fn predict(&mut self, pc: u64, taken: bool) {
        let counter = &mut self.counters[pc as usize % 4096];
        self.events += 1;
        self.misses += u64::from((*counter >= 2) != taken);
        if taken && *counter < 3 {
            *counter += 1;
        }
        if !taken && *counter > 0 {
            *counter -= 1;
        }
    }

    fn record_call(&mut self, target: u64) {
        self.events += 1;
        *self.calls.entry(target).or_default() += 1;
    }
}

impl Tool for Shapes {
    type State = Analysis;

    fn trace(&self, trace: &Trace<Self>) {
        let instructions = trace.instructions();
        match self.shape {
            Shape::Ins => {
                instructions.for_each(|it| it.before().call(arg::State, |state| state.events += 1))
            }
            Shape::Bbl => trace.blocks().for_each(|block| {
                let length = block.instructions().len() as u64;
                block
                    .anywhere()
                    .call((arg::State, length), |(state, length)| state.events += length);
            }),
            Shape::Cache => instructions.for_each(|instruction| {
                for operand in instruction.memory() {
                    instruction
                        .before()
                        .predicated()
                        .call((arg::State, operand.address()), |(state, address)| {
                            state.touch(address)
                        });
                }
            }),
            Shape::Branch => instructions.filter(|it| it.is_conditional_jump()).for_each(|jump| {
                jump.before()
                    .call((arg::State, jump.address(), arg::Taken), |(state, pc, taken)| {
                        state.predict(pc, taken)
                    });
            }),
            Shape::Map => {
                instructions.filter(|it| it.is_call() && it.has_taken_edge()).for_each(|call| {
                    call.before().call((arg::State, arg::Target), |(state, target)| {
                        state.record_call(target)
                    });
                })
            }
        }
    }

    fn thread_end(&self, _: &mut StoppedThread, state: Analysis, _: Exit) {
        let mut totals = self.events_and_misses.lock().unwrap();
        *totals = (totals.0 + state.events, totals.1 + state.misses);
    }

    fn finish(&self, report: &mut Report) -> io::Result<()> {
        let (events, misses) = *self.events_and_misses.lock().unwrap();
        writeln!(report, "events {events} misses {misses}")
    }
}

fn main() -> std::process::ExitCode {
    cotter::main_with(|shapes: Shapes| shapes)
}
