//! The code cache. All threads share it, and it changes only under the address space's lock.
//!
//! Fragments are dropped one by one, but their room comes back a generation at a time. A flush cuts
//! every link, which drives the threads out; the last one to let go of a generation frees it.

mod chunk;
mod contents;
mod generation;
mod placement;

use std::ops::Range;
use std::sync::{Arc, Weak};

use cotter_x86::Target;
use cotter_x86::lower::{Body, Entry, Fragment};

pub use contents::{ExitId, FragmentId, Located};
pub use generation::Generation;

use super::space::overlap;
use crate::message::fatal;
use placement::Placer;

/// A cache that is more than half dead is flushed once it has reached this size.
const WORTH_RECLAIMING: usize = 32 << 20;

pub struct Cache {
    /// Made when first needed.
    current: Option<Arc<Generation>>,
    /// Flushed, but perhaps still held by some thread.
    retired: Vec<Weak<Generation>>,
    generations: u64,
    placer: Placer,
}

impl Cache {
    pub fn new(size: usize) -> Self {
        Self { current: None, retired: Vec::new(), generations: 0, placer: Placer::new(size) }
    }

    pub fn current(&mut self) -> Arc<Generation> {
        let generation = self.current.get_or_insert_with(|| {
            self.generations += 1;
            let made = Generation::new(self.generations);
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

    /// Adds a translation of `body`, or with none an adapter, flushing first if there is no room.
    pub fn install(
        &mut self,
        target: Target,
        entry: Entry,
        body: Option<Body>,
        fragment: &mut Fragment,
    ) {
        let guest_length = body.map_or(0, |body| body.trace.range().end - target.address);
        let mut needed = 0;
        loop {
            let generation = self.current();
            let mut contents = generation.contents();
            if let Some(chunk) = self.placer.open_chunk(&contents.chunks, target.address) {
                fragment.lower(
                    target,
                    entry,
                    body,
                    &contents.placement(chunk, &generation.lookups),
                );
                if contents.add(chunk, target, guest_length, fragment) {
                    return;
                }
                contents.chunks[chunk].close();
                needed = (fragment.hot().len() + fragment.cold().len()) as u64;
            }
            let is_wasteful =
                contents.size >= WORTH_RECLAIMING && contents.dead_size > contents.size / 2;
            if is_wasteful || !self.placer.add_chunk(&mut contents.chunks, target.address, needed) {
                if contents.chunks.is_empty() {
                    fatal!("cannot map executable memory for the code cache");
                }
                drop(contents);
                self.flush();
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

    /// Drops one fragment, whose code has changed.
    pub fn discard(&mut self, generation: &Generation, fragment: FragmentId) {
        generation.drop_fragments(|_| vec![fragment]);
    }

    /// How many generations there have been.
    pub fn generations(&self) -> u64 {
        self.generations
    }

    pub fn flush(&mut self) {
        self.retired.retain(|generation| generation.strong_count() > 0);
        if let Some(generation) = self.current.take() {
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
