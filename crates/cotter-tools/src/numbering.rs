//! Small numbers for values, which cached code can carry in their place.

use std::hash::Hash;
use std::ops::Deref;

use rustc_hash::FxHashMap;

/// The distinct values so far, in the order of their numbers.
pub struct Numbering<T> {
    values: Vec<T>,
    numbers: FxHashMap<T, u32>,
}

impl<T> Default for Numbering<T> {
    fn default() -> Self {
        Self { values: Vec::new(), numbers: FxHashMap::default() }
    }
}

impl<T: Clone + Eq + Hash> Numbering<T> {
    pub fn number(&mut self, value: T) -> u32 {
        *self.numbers.entry(value).or_insert_with_key(|value| {
            self.values.push(value.clone());
            self.values.len() as u32 - 1
        })
    }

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
