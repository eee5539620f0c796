//! Counting without calls or locks.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use crate::engine::{Process, Seat, tallies};

static CREATED: AtomicUsize = AtomicUsize::new(0);
/// How many were created before the program started.
static LASTING: AtomicUsize = AtomicUsize::new(0);

/// A sum that instructions add to, with [`Instruction::add`](crate::Instruction::add).
///
/// It is exact over all threads of a process, and an instruction that faults adds nothing. It starts
/// again from zero in a forked child. For a tool that
/// [spans `exec`](crate::Tool::SPANS_EXEC), those that are created before the program starts keep
/// their values across it, if they are created in the same order each time.
///
/// ```
/// # use cotter::{Counter, Tool, Trace};
/// # struct Example { code_bytes: Counter };
/// # impl Tool for Example {
/// #     type State = ();
/// fn trace(&self, trace: &Trace<Self>) {
///     for instruction in trace.instructions() {
///         instruction.add(&self.code_bytes, instruction.size() as u64);
///     }
/// }
/// # }
/// ```
#[derive(Debug)]
pub struct Counter {
    pub(super) index: usize,
}

impl Counter {
    /// A counter at zero.
    pub fn new() -> Self {
        Self { index: CREATED.fetch_add(1, Relaxed) }
    }

    /// The sum so far, modulo 2<sup>64</sup>. A running thread's share may be off by one block.
    pub fn get(&self) -> u64 {
        Seat::current_process().map_or(0, |process| tallies::total(self.index, &process))
    }
}

impl Default for Counter {
    fn default() -> Self {
        Self::new()
    }
}

pub(crate) fn freeze_lasting_counters() {
    LASTING.store(CREATED.load(Relaxed), Relaxed);
}

pub(crate) fn lasting_counts(process: &Arc<Process>) -> Vec<u64> {
    (0..LASTING.load(Relaxed)).map(|index| tallies::total(index, process)).collect()
}
