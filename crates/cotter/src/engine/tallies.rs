//! What lies behind a [`Counter`].
//!
//! A tally is a per-thread count of how often something ran, and has a fixed worth to each of some
//! counters. Cached code thus makes one increment for a block, however many counters the block's
//! instructions add to, and threads share nothing.

use std::hash::BuildHasher;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, LazyLock, Mutex};

use cotter_x86::slots::Tally;
use hashbrown::HashTable;
use rustc_hash::FxBuildHasher;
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
    /// The worths of tally 1, 2 and so on, one after another, and where each ends.
    charges: Vec<Charge>,
    ends: Vec<u32>,
    /// For each counter, the tallies that are worth something to it.
    sources: Vec<Vec<Tally>>,
    /// By their worths, for each place in the spread.
    known: [HashTable<Tally>; SPREAD as usize],
    /// A buffer.
    worth: Vec<Charge>,
}

fn worth_of<'a>(charges: &'a [Charge], ends: &[u32], tally: Tally) -> &'a [Charge] {
    let index = tally as usize - 1;
    &charges[index.checked_sub(1).map_or(0, |before| ends[before]) as usize..ends[index] as usize]
}

impl Tallies {
    /// The tally for what is in the buffer.
    fn find(&mut self, place: u64) -> Tally {
        let Self { charges, ends, sources, known, worth } = self;
        worth.sort_unstable();
        worth.dedup_by(|later, kept| {
            let same_counter = later.0 == kept.0;
            kept.1 = kept.1.wrapping_add(if same_counter { later.1 } else { 0 });
            same_counter
        });
        let entry = known[place as usize].entry(
            FxBuildHasher.hash_one(&worth[..]),
            |&tally| worth_of(charges, ends, tally) == worth,
            |&tally| FxBuildHasher.hash_one(worth_of(charges, ends, tally)),
        );
        let create = || {
            charges.extend_from_slice(worth);
            ends.push(charges.len() as u32);
            if ends.len() >= *CAPACITY {
                fatal!(
                    "the tool counts in more than {} different ways, which is the limit",
                    *CAPACITY
                );
            }
            for &(counter, _) in &*worth {
                sources.resize_with(sources.len().max(counter + 1), Vec::new);
                sources[counter].push(ends.len() as Tally);
            }
            ends.len() as Tally
        };
        *entry.or_insert_with(create).get()
    }

    pub fn for_instruction(&mut self, charges: &[Charge]) -> Tally {
        if charges.is_empty() {
            return 0;
        }
        charges.clone_into(&mut self.worth);
        self.find(0)
    }

    fn for_block(&mut self, instructions: &[Tally], address: u64) -> Tally {
        self.worth.clear();
        for run in instructions.chunk_by(|a, b| a == b) {
            let worth = worth_of(&self.charges, &self.ends, run[0]).iter();
            self.worth.extend(
                worth.map(|&(counter, amount)| (counter, amount.wrapping_mul(run.len() as u64))),
            );
        }
        self.find((address ^ address >> 3 ^ address >> 6) % SPREAD)
    }
}

/// A tally that is worth all of `instructions`, none of them 0, for the code at `address`.
pub fn sum(instructions: &[Tally], address: u64) -> Tally {
    lock(&TALLIES).for_block(instructions, address)
}

/// The value of a counter, over all threads that `process` has had.
pub fn total(counter: usize, process: &Arc<Process>) -> u64 {
    let mut total = process.carried_counts.get(counter).copied().unwrap_or(0);
    let tallies = lock(&TALLIES);
    if let Some(sources) = tallies.sources.get(counter).filter(|sources| !sources.is_empty()) {
        for counts in Seat::all_of(process).into_iter().map(Seat::tallies) {
            for &tally in sources {
                let worth = worth_of(&tallies.charges, &tallies.ends, tally);
                let (_, amount) = worth[worth.partition_point(|charge| charge.0 < counter)];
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
