//! The cache between two flushes.

use std::sync::Mutex;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use cotter_x86::lower::ExitKind;

use super::contents::Contents;
use super::{ExitId, FragmentId, Located};
use crate::engine::lock;
use crate::x86::lookup::Lookups;

pub struct Generation {
    /// Counts from 1.
    pub number: u64,
    pub lookups: Lookups,
    version: AtomicU64,
    /// A thread that has just left a flushed generation still needs this to find its state.
    contents: Mutex<Contents>,
}

impl Generation {
    pub(super) fn new(number: u64, threshold: i32) -> Self {
        let mut contents = Contents::default();
        contents.threshold = threshold;
        let lookups = Lookups::new(&contents.targets);
        Self { number, lookups, version: AtomicU64::new(0), contents: Mutex::new(contents) }
    }

    pub fn contents(&self) -> crate::engine::Locked<'_, Contents> {
        lock(&self.contents)
    }

    /// Changes whenever a fragment is dropped or replaced.
    pub fn version(&self) -> u64 {
        self.version.load(SeqCst)
    }

    pub(super) fn note_change(&self) {
        self.version.fetch_add(1, SeqCst);
    }

    /// Returns whether `choose` chose any.
    pub(super) fn drop_fragments(
        &self,
        choose: impl FnOnce(&mut Contents) -> Vec<FragmentId>,
    ) -> bool {
        let mut contents = self.contents();
        let chosen = choose(&mut contents);
        if !chosen.is_empty() {
            self.note_change();
        }
        chosen.iter().for_each(|&fragment| contents.drop_fragment(fragment));
        !chosen.is_empty()
    }

    /// Drops a fragment that has found its code changed. Returns the code of the traces that went.
    pub fn discard(&self, fragment: FragmentId) -> Vec<std::ops::Range<u64>> {
        let mut code = Vec::new();
        self.drop_fragments(|contents| {
            let stale = contents.stale(fragment);
            code.extend(
                stale.iter().map(|&id| contents.guest_code(id)).filter(|range| !range.is_empty()),
            );
            stale
        });
        code
    }

    /// What an exit is for, and the cache address of its site.
    pub fn exit(&self, exit: ExitId) -> (ExitKind, u64) {
        self.contents().exit(exit)
    }

    /// The cache address that ends in these 32 bits. Of several, it is the one closest to `near`.
    pub fn with_low_half(&self, low: u32, near: u64) -> Option<u64> {
        let contents = self.contents();
        let candidates = contents.chunks.iter().map(|chunk| chunk.range()).filter_map(|chunk| {
            let address = chunk.start + u64::from(low.wrapping_sub(chunk.start as u32));
            chunk.contains(&address).then_some(address)
        });
        candidates.min_by_key(|address| address.abs_diff(near))
    }

    /// The guest's state at a cache address, if it can be recovered there.
    pub fn locate(&self, address: u64, is_fault: bool) -> Option<Located> {
        self.contents().locate(address, is_fault)
    }

    /// The guest address of the site, and the routine, whose inlined code is at `address`.
    pub fn inlined_at(&self, address: u64) -> Option<(u64, u64)> {
        self.contents().inlined_at(address)
    }
}
