//! The table that settled code looks its indirect branches up in.
//!
//! It is an array of words, indexed by the low 16 bits of a target. An entry takes three: one that
//! gives [`matched`] when the target is added to it, and then the ways in for a jump and for a call.
//! So entries can overlap, and whoever fills the table must keep them apart.

use crate::Vendor;

/// The words of an entry.
pub const ENTRY_WORDS: usize = 3;
/// The index of an entry that no target has. Its way in for a call must be the routine for a miss.
pub const MISS: usize = (1 << 16) + ENTRY_WORDS;
/// The words of the table.
pub const WORDS: usize = MISS + ENTRY_WORDS;
/// Unless the table ends below 2 GiB, it must start at a multiple of this.
pub const ALIGNMENT: usize = 8 << 16;

/// Where the entry for `key` is.
pub fn index(key: u64) -> usize {
    usize::from(key as u16)
}

/// The value of RCX that a test for equality takes for a match.
pub fn matched(vendor: Vendor) -> u64 {
    u64::from(vendor == Vendor::Amd)
}

/// The first word of the entry for `key`. The other way round, it gives the key that a word accepts.
pub fn check_word(key: u64, vendor: Vendor) -> u64 {
    matched(vendor).wrapping_sub(key)
}
