//! The code cache. All threads share it, and it changes only under the address space's lock.
//!
//! Fragments are dropped one by one, but their room comes back a generation at a time. A flush cuts
//! every link, which drives the threads out; the last one to let go of a generation frees it.

mod chunk;
mod contents;
mod generation;
mod links;
mod placement;
mod record;
mod shelf;

use std::ops::Range;
use std::sync::{Arc, Weak};

use cotter_x86::Target;
use cotter_x86::lower::{Body, Entry, Fragment};

pub use contents::{Contents, ExitId, FragmentId, Located};
pub use generation::Generation;
pub use record::Record;

use super::space::overlap;
use super::stats::Stat;
use crate::message::fatal;
use chunk::Tier;
use placement::Placer;

/// A cache that is more than half dead is flushed once it has reached this size.
const WORTH_RECLAIMING: usize = 32 << 20;

pub struct Cache {
    /// Made when first needed.
    current: Option<Arc<Generation>>,
    /// Flushed, but perhaps still held by some thread.
    retired: Vec<Weak<Generation>>,
    generations: u64,
    threshold: i32,
    placer: Placer,
}

impl Cache {
    /// A trace is promoted once it has run `threshold` times.
    pub fn new(size: usize, threshold: i32) -> Self {
        Self {
            current: None,
            retired: Vec::new(),
            generations: 0,
            threshold,
            placer: Placer::new(size),
        }
    }

    pub fn current(&mut self) -> Arc<Generation> {
        let generation = self.current.get_or_insert_with(|| {
            self.generations += 1;
            let made = Generation::new(self.generations, self.threshold);
            Arc::new(made.unwrap_or_else(|error| fatal!("no memory for the code cache: {error}")))
        });
        Arc::clone(generation)
    }

    /// The cache addresses of the code for `target`, and of its way in of kind `entry`.
    pub fn find(&self, target: Target, entry: Entry) -> (Option<u64>, Option<u64>) {
        let Some(contents) = self.current.as_ref().map(|it| it.contents()) else {
            return (None, None);
        };
        let code = contents.find(target, Entry::Jump);
        (code, if entry == Entry::Jump { code } else { contents.find(target, entry) })
    }

    pub fn is_current(&self, generation: &Generation) -> bool {
        self.current.as_ref().is_some_and(|current| current.number == generation.number)
    }

    /// Adds a translation of a trace, or an adapter, flushing first if there is no room.
    pub fn install(&mut self, target: Target, entry: Entry, body: &Body, fragment: &mut Fragment) {
        while !self.try_install(target, entry, body, &[], fragment) {
            if self.current().contents().chunks.is_empty() {
                fatal!("cannot map executable memory for the code cache");
            }
            self.flush();
        }
    }

    /// Adds a hot path in place of the first of its `sources`, or flushes if there is no room.
    pub fn install_path(
        &mut self,
        target: Target,
        body: &Body,
        sources: &[FragmentId],
        fragment: &mut Fragment,
    ) {
        let kinds = [Entry::IndirectCall, Entry::Call, Entry::IndirectJump];
        let entry = kinds
            .into_iter()
            .find(|&entry| self.find(target, entry).1.is_some())
            .unwrap_or(Entry::Jump);
        match self.try_install(target, entry, body, sources, fragment) {
            true => self.current().note_change(),
            false => self.flush(),
        }
    }

    fn try_install(
        &mut self,
        target: Target,
        entry: Entry,
        body: &Body,
        sources: &[FragmentId],
        fragment: &mut Fragment,
    ) -> bool {
        let generation = self.current();
        let mut contents = generation.contents();
        let is_for_path = !sources.is_empty()
            || (body.legs.is_empty() && contents.promoted_size(target).is_some());
        let tier = if is_for_path { Tier::Second } else { Tier::First };
        let mut needed = 0;
        loop {
            if let Some(chunk) = self.placer.open_chunk(&contents.chunks, target.address, tier) {
                fragment.lower(
                    target,
                    entry,
                    body,
                    &contents.placement(chunk, &generation.lookups),
                );
                if contents.add(chunk, target, body, sources, fragment) {
                    return true;
                }
                contents.chunks[chunk].open_for = None;
                needed = (2 * fragment.hot().len()).max(6 * fragment.side().len()) as u64;
            }
            let is_wasteful =
                contents.size >= WORTH_RECLAIMING && contents.dead_size > contents.size / 2;
            if is_wasteful
                || !self.placer.add_chunk(&mut contents.chunks, target.address, tier, needed)
            {
                return false;
            }
        }
    }

    /// Links an exit of the current generation, whose target has been provided.
    pub fn link(&mut self, exit: ExitId) {
        self.current().contents().link(exit);
    }

    /// Drops the fragments that were made from any code in `range`. Returns whether there were any.
    pub fn invalidate(&mut self, range: Range<u64>) -> bool {
        let generation = self.current.as_ref().filter(|_| !range.is_empty());
        generation.is_some_and(|it| it.drop_fragments(|contents| contents.made_from(range)))
    }

    /// How many generations there have been.
    pub fn generations(&self) -> u64 {
        self.generations
    }

    pub fn flush(&mut self) {
        self.retired.retain(|generation| generation.strong_count() > 0);
        if let Some(generation) = self.current.take() {
            Stat::Flushes.add(1);
            generation.drop_fragments(|contents| contents.all());
            self.retired.push(Arc::downgrade(&generation));
        }
    }

    /// Starts to move the cache out of `range`. Returns whether it is out.
    pub fn vacate(&mut self, range: &Range<u64>) -> bool {
        if !chunk::any_in(range) {
            return true;
        }
        let is_in_range = |generation: &Arc<Generation>| {
            generation.contents().chunks.iter().any(|chunk| overlap(&chunk.range(), range))
        };
        if self.current.as_ref().is_some_and(is_in_range) {
            self.placer.avoid(range.clone());
            self.flush();
        }
        false
    }

    /// Releases what the threads that a fork left behind were holding.
    ///
    /// # Safety
    /// No thread of this process may hold a generation.
    pub unsafe fn forget_other_threads(&mut self) {
        let current = self.current.iter().map(|generation| (Arc::downgrade(generation), 1));
        for (generation, holders) in current.chain(self.retired.drain(..).map(|it| (it, 0))) {
            for _ in holders..generation.strong_count() {
                // SAFETY: the count belongs to a thread that does not exist here.
                unsafe { Arc::decrement_strong_count(generation.as_ptr()) };
            }
        }
    }
}
