//! What lies behind a [`Counter`].
//!
//! A tally is a per-thread count of how often something ran, and has a fixed worth to each of some
//! counters. Cached code thus makes one increment for a block, however many counters the block's
//! instructions add to, and threads share nothing.

use std::hash::Hash;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, LazyLock, Mutex};

use cotter_x86::slots::Tally;
use rustc_hash::FxHashMap;
use rustix::process::{Resource, getrlimit};

use super::{Process, Seat, lock};
use crate::message::fatal;

/// A counter's index, and how much is added to it.
pub type Charge = (usize, u64);

/// Increments of one word wait for each other, so blocks of equal worth spread over a few.
const SPREAD: u64 = 4;

/// Each thread reserves address space for this many, which is scarce only under a limit.
pub static CAPACITY: LazyLock<usize> = LazyLock::new(|| {
    let is_limited =
        [Resource::As, Resource::Data].iter().any(|&it| getrlimit(it).maximum.is_some());
    if is_limited || crate::linux::layout::Area::Host.range().is_some() { 1 << 17 } else { 1 << 22 }
});

pub static TALLIES: LazyLock<Mutex<Tallies>> = LazyLock::new(Mutex::default);

#[derive(Default)]
pub struct Tallies {
    /// The worth of tally 1, 2 and so on.
    worths: Vec<Box<[Charge]>>,
    /// For each counter, the tallies that are worth something to it, and how much.
    sources: Vec<Vec<(Tally, u64)>>,
    of_instructions: FxHashMap<Box<[Charge]>, Tally>,
    /// The key is the sorted tallies of the block's instructions, and then its place in the spread.
    of_blocks: FxHashMap<Box<[Tally]>, Tally>,
    key: Vec<Tally>,
}

impl Tallies {
    fn create(&mut self, mut worth: Vec<Charge>) -> Tally {
        worth.sort_unstable();
        worth.dedup_by(|later, kept| {
            let same_counter = later.0 == kept.0;
            kept.1 = kept.1.wrapping_add(if same_counter { later.1 } else { 0 });
            same_counter
        });
        let tally = self.worths.len() + 1;
        if tally >= *CAPACITY {
            fatal!("the tool counts in more than {} different ways, which is the limit", *CAPACITY);
        }
        for &(counter, amount) in &worth {
            self.sources.resize_with(self.sources.len().max(counter + 1), Vec::new);
            self.sources[counter].push((tally as Tally, amount));
        }
        self.worths.push(worth.into());
        tally as Tally
    }

    pub fn for_instruction(&mut self, charges: &[Charge]) -> Tally {
        if charges.is_empty() {
            return 0;
        }
        find(&self.of_instructions, charges).unwrap_or_else(|| {
            let tally = self.create(charges.to_vec());
            self.of_instructions.insert(charges.into(), tally);
            tally
        })
    }

    fn for_block(&mut self, instructions: &[Tally], address: u64) -> Tally {
        self.key.clear();
        self.key.extend(instructions);
        self.key.sort_unstable();
        let parts = self.key.len();
        self.key.push(((address ^ address >> 3 ^ address >> 6) % SPREAD) as Tally);
        find(&self.of_blocks, &self.key).unwrap_or_else(|| {
            let worth = self.key[..parts].iter().flat_map(|&part| &self.worths[part as usize - 1]);
            let tally = self.create(worth.copied().collect());
            self.of_blocks.insert(self.key.as_slice().into(), tally);
            tally
        })
    }
}

/// A tally that is worth all of `instructions`, none of them 0, for the code at `address`.
pub fn sum(instructions: &[Tally], address: u64) -> Tally {
    lock(&TALLIES).for_block(instructions, address)
}

fn find<T: Hash + Eq>(known: &FxHashMap<Box<[T]>, Tally>, key: &[T]) -> Option<Tally> {
    known.get(key).copied()
}

/// The value of a counter, over all threads that `process` has had.
pub fn total(counter: usize, process: &Arc<Process>) -> u64 {
    let mut total = process.carried_counts.get(counter).copied().unwrap_or(0);
    let tallies = lock(&TALLIES);
    if let Some(sources) = tallies.sources.get(counter).filter(|sources| !sources.is_empty()) {
        for counts in Seat::all_of(process).into_iter().map(Seat::tallies) {
            for &(tally, amount) in sources {
                total =
                    total.wrapping_add(counts[tally as usize].load(Relaxed).wrapping_mul(amount));
            }
        }
    }
    total
}

impl Seat {
    /// Corrects a count. Only the seat's own thread may.
    pub fn adjust(&self, tally: Tally, change: i64) {
        if tally != 0 {
            let count = &self.tallies()[tally as usize];
            count.store(count.load(Relaxed).wrapping_add_signed(change), Relaxed);
        }
    }
}
