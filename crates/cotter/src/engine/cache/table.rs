//! Filling the table that settled code looks its indirect branches up in.
//!
//! A branch checks an entry and then jumps through it, and its thread may sleep in between. So an
//! entry never passes to another target, and one that comes too late goes by the hash table.

use std::ops::Range;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Release;

use cotter_x86::lower::TABLE_CALL_ENTRY;
use cotter_x86::table::{self, ALIGNMENT, ENTRY_WORDS, MISS, WORDS};
use rustc_hash::FxHashMap;

use super::claim::Claim;
use crate::engine::overlap;
use crate::linux::mapping::{Mapping, PAGE};
use crate::x86::features::VENDOR;
use crate::x86::lookup;

/// Branches are shorter with the table below 2 GiB. AddressSanitizer's shadow starts just under that.
const LOW_PLACES: [u64; 3] = [0x7fe0_0000, 0x7000_0000, 0x3000_0000];

pub struct Table {
    memory: Claim,
    /// The key that each word in use is for.
    owners: FxHashMap<u32, u64>,
}

/// Whether `word`, at `index`, would pass for the start of some target's entry.
fn is_check_word(word: u64, index: usize) -> bool {
    table::index(table::check_word(word, *VENDOR)) == index
}

impl Table {
    pub fn new(avoided: &Range<u64>) -> Option<Self> {
        let size = (8 * WORDS as u64).next_multiple_of(PAGE);
        let mut places = LOW_PLACES.into_iter().filter(|&at| !overlap(&(at..at + size), avoided));
        // A 32-bit guest needs all of those addresses itself.
        let low = (!crate::x86::is_32_bit())
            .then(|| places.find_map(|start| Mapping::at(start, size).ok()))
            .flatten();
        let memory = Claim::new(low.or_else(|| Mapping::for_host(8 * WORDS, ALIGNMENT).ok())?);
        let mut table = Self { memory, owners: FxHashMap::default() };
        table.set(MISS + 2, lookup::routines(|routine| routine).call_lookup);
        // A word of zero would be the entry of this target.
        let unlucky = table::check_word(0, *VENDOR);
        table.owners.insert(table::index(unlucky) as u32, u64::MAX);
        table.close(table::index(unlucky));
        Some(table)
    }

    pub fn range(&self) -> Range<u64> {
        self.memory.range()
    }

    fn set(&self, index: usize, word: u64) {
        assert!(index < WORDS);
        // SAFETY: the word is in the mapping, and cached code only reads it.
        unsafe { AtomicU64::from_ptr((self.memory.start() as *mut u64).add(index)) }
            .store(word, Release);
    }

    fn close(&self, index: usize) {
        self.set(index, table::check_word(index as u64 ^ 1, *VENDOR));
    }

    /// Leads the branches to `key` to the fragment whose body is at `body`, if there is room.
    pub fn insert(&mut self, key: u64, body: u64) {
        let (first, ways_in) = (table::index(key), [body, body - TABLE_CALL_ENTRY]);
        let words = first as u32..(first + ENTRY_WORDS) as u32;
        let is_taken = words.clone().any(|it| self.owners.get(&it).is_some_and(|&it| it != key));
        if is_taken || (first + 1..).zip(ways_in).any(|(index, way)| is_check_word(way, index)) {
            return self.remove(key);
        }
        self.owners.extend(words.map(|index| (index, key)));
        (first + 1..).zip(ways_in).for_each(|(index, way)| self.set(index, way));
        self.set(first, table::check_word(key, *VENDOR));
    }

    pub fn remove(&mut self, key: u64) {
        let first = table::index(key);
        if self.owners.get(&(first as u32)) == Some(&key) {
            self.close(first);
        }
    }
}
