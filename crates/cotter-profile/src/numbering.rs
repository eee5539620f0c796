//! Small numbers for values, at the cost of one copy of each.

use std::hash::{BuildHasher, Hash};
use std::ops::Deref;

use hashbrown::HashTable;
use rustc_hash::FxBuildHasher;

/// The distinct values so far, in the order of their numbers.
#[derive(Clone)]
pub struct Numbering<T> {
    values: Vec<T>,
    numbers: HashTable<u32>,
}

impl<T> Default for Numbering<T> {
    fn default() -> Self {
        Self { values: Vec::new(), numbers: HashTable::new() }
    }
}

/// The position of a value among `values`, which `numbers` indexes. It is added if it is new.
pub(crate) fn position<T: Eq + Hash>(
    numbers: &mut HashTable<u32>,
    values: &mut Vec<T>,
    value: T,
) -> u32 {
    let is_it = |&number: &u32| values[number as usize] == value;
    let hash = |&number: &u32| FxBuildHasher.hash_one(&values[number as usize]);
    let entry = numbers.entry(FxBuildHasher.hash_one(&value), is_it, hash);
    let add = || {
        values.push(value);
        values.len() as u32 - 1
    };
    *entry.or_insert_with(add).get()
}

impl<T: Eq + Hash> Numbering<T> {
    /// The number of a value, which is added if it is new.
    pub fn number(&mut self, value: T) -> u32 {
        position(&mut self.numbers, &mut self.values, value)
    }

    /// Forgets all values.
    pub fn clear(&mut self) {
        self.values.clear();
        self.numbers.clear();
    }
}

impl<T> Deref for Numbering<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        &self.values
    }
}
