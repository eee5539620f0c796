//! The cache's memory among the guest's, which the cache must leave if the guest wants the addresses.

use std::mem::ManuallyDrop;
use std::ops::{Deref, Range};
use std::sync::Mutex;

use crate::engine::{lock, overlap};
use crate::linux::mapping::Mapping;

/// Those of all generations that are still mapped.
static CLAIMED: Mutex<Vec<Range<u64>>> = Mutex::new(Vec::new());

pub fn mapped_size() -> usize {
    lock(&CLAIMED).iter().map(|claimed| (claimed.end - claimed.start) as usize).sum()
}

pub fn any_in(range: &Range<u64>) -> bool {
    lock(&CLAIMED).iter().any(|claimed| overlap(claimed, range))
}

pub struct Claim(ManuallyDrop<Mapping>);

impl Claim {
    pub fn new(memory: Mapping) -> Self {
        lock(&CLAIMED).push(memory.range());
        Self(ManuallyDrop::new(memory))
    }
}

impl Deref for Claim {
    type Target = Mapping;

    fn deref(&self) -> &Mapping {
        &self.0
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        // The guest may take the addresses as soon as they are off the list.
        let mut claimed = lock(&CLAIMED);
        claimed.retain(|range| *range != self.range());
        // SAFETY: it is not used again.
        unsafe { ManuallyDrop::drop(&mut self.0) };
    }
}
