//! The code cache. All threads share it, and it changes only under the address space's lock.
//!
//! Fragments are dropped one by one, but their room comes back a generation at a time. A flush cuts
//! every link, which drives the threads out; the last one to let go of a generation frees it.

mod chunk;
mod claim;
mod contents;
mod exit;
mod generation;
mod index;
mod links;
mod placement;
mod record;
mod shelf;
mod table;

use std::ops::Range;
use std::sync::{Arc, Weak};

use cotter_x86::Target;
use cotter_x86::lower::{Body, Fragment};

pub use claim::{any_in as is_claimed, mapped_size};
pub use contents::{Contents, ExitId, FragmentId, Located};
pub use generation::Generation;
pub use record::Record;

use super::space::overlap;
use super::stats::Stat;
use crate::message::fatal;
use chunk::Tier;
use placement::Placer;
use table::Table;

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

    pub fn current(&mut self) -> &Arc<Generation> {
        self.current.get_or_insert_with(|| {
            self.generations += 1;
            Arc::new(Generation::new(self.generations, self.threshold))
        })
    }

    pub fn is_current(&self, generation: &Generation) -> bool {
        self.current.as_ref().is_some_and(|current| current.number == generation.number)
    }

    /// Adds a translation of a trace, flushing first if there is no room.
    pub fn install(&mut self, target: Target, body: &Body, fragment: &mut Fragment) -> FragmentId {
        loop {
            if let Some(id) = self.try_install(target, body, &[], fragment) {
                return id;
            } else if self.current().contents().chunks.is_empty() {
                fatal!("cannot map memory for the code cache");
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
        match self.try_install(target, body, sources, fragment) {
            Some(_) => self.current().note_change(),
            None => self.flush(),
        }
    }

    fn try_install(
        &mut self,
        target: Target,
        body: &Body,
        sources: &[FragmentId],
        fragment: &mut Fragment,
    ) -> Option<FragmentId> {
        self.current();
        let mut contents = self.current.as_ref()?.contents();
        if !body.is_profiled && contents.table.is_none() {
            contents.table = Some(Table::new(self.placer.avoided())?);
        }
        let tier = if sources.is_empty() { Tier::First } else { Tier::Second };
        let (mut needed, home) = (0, placement::home(target.address, body));
        loop {
            if let Some(chunk) = self.placer.open_chunk(&contents.chunks, home, tier) {
                fragment.lower(target, body, &contents.placement(chunk, body.is_profiled));
                if let Some(id) = contents.add(chunk, target, body, sources, fragment) {
                    return Some(id);
                }
                contents.chunks[chunk].open_for = None;
                needed = (2 * fragment.hot().len()).max(7 * fragment.side().len()) as u64;
            }
            let is_wasteful =
                contents.size >= WORTH_RECLAIMING && contents.dead_size > contents.size / 2;
            if is_wasteful || !self.placer.add_chunk(&mut contents.chunks, home, tier, needed) {
                return None;
            }
        }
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
        if !claim::any_in(range) {
            return true;
        }
        let is_in_range = |generation: &Arc<Generation>| {
            let contents = generation.contents();
            let chunks = contents.chunks.iter().map(|chunk| chunk.range());
            chunks.chain(contents.table.iter().map(Table::range)).any(|it| overlap(&it, range))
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
