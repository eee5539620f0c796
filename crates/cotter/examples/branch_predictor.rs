//! Simulates a table of two-bit counters for each thread, and reports how often they are wrong.

use std::io::{self, Write};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use cotter::{Counter, Exit, Fork, Report, StoppedThread, Thread, Tool, Trace, arg};

const ENTRIES: usize = 4096;

struct Predictor {
    counters: [u8; ENTRIES],
    misses: u64,
}

impl Default for Predictor {
    fn default() -> Self {
        Self { counters: [0; ENTRIES], misses: 0 }
    }
}

impl Predictor {
    fn observe(&mut self, address: u64, taken: bool) {
        let counter = &mut self.counters[address as usize % ENTRIES];
        self.misses += u64::from((*counter >= 2) != taken);
        *counter = if taken { 3.min(*counter + 1) } else { counter.saturating_sub(1) };
    }
}

#[derive(Default)]
struct Totals {
    branches: Counter,
    misses: AtomicU64,
}

impl Tool for Totals {
    type State = Predictor;

    fn trace(&self, trace: &Trace<Self>) {
        for jump in trace.instructions().filter(|it| it.is_conditional_jump()) {
            jump.add(&self.branches, 1);
            jump.before().call((arg::State, jump.address(), arg::Taken), |(state, at, taken)| {
                state.observe(at, taken)
            });
        }
    }

    /// A child reports only its own branches. The counter starts again by itself.
    fn fork(&self, thread: &mut Thread<Self>, stage: Fork) {
        if stage == Fork::InChild {
            thread.state().misses = 0;
            self.misses.store(0, Relaxed);
        }
    }

    fn thread_end(&self, _: &mut StoppedThread, predictor: Predictor, _: Exit) {
        self.misses.fetch_add(predictor.misses, Relaxed);
    }

    fn finish(&self, report: &mut Report) -> io::Result<()> {
        let (misses, branches) = (self.misses.load(Relaxed), self.branches.get());
        writeln!(report, "{misses} of {branches} branches mispredicted")
    }
}

fn main() -> std::process::ExitCode {
    cotter::main(Totals::default())
}
