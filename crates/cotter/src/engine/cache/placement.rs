//! Choosing where chunks go.
//!
//! Code near its original reaches the same data with only a new displacement. So a chunk lies about
//! a gibibyte from the code that it holds, which also keeps it out of the guest's way.

use std::ops::Range;

use cotter_x86::lower::Body;
use rustc_hash::FxHashSet;

use super::chunk::{Chunk, Tier};
use crate::engine::space::overlap;
use crate::linux::mapping::{self, HUGE_PAGE, Mapping, PAGE};

/// Leaves a quarter of a gibibyte for the distance from an image's code to its data.
const NEAR: u64 = 7 << 28;
const STRIDE: u64 = 1 << 27;
/// A group of images starts small, and gets huge pages only once it has filled this much.
const FIRST_CHUNK: u64 = 256 << 10;

pub struct Placer {
    budget: usize,
    /// The last range that the guest claimed from the cache.
    avoided: Range<u64>,
    /// Strides of the address space with no room near them.
    crowded: FxHashSet<u64>,
}

fn is_near(chunk: &Range<u64>, address: u64) -> bool {
    chunk.start.abs_diff(address).max(chunk.end.abs_diff(address)) < NEAR
}

/// The address that the translation of `body`, which is at `address`, should be near.
pub fn home(address: u64, body: &Body) -> u64 {
    match crate::x86::is_32_bit() {
        false => address,
        // The guest writes only the low half of the field that gets these descriptors' addresses.
        true if !body.legs[0].sections.is_empty() => 1 << 31,
        // Its data is in reach from anywhere, and its addresses are few. The tool's data is here.
        true => mapping::anchor(),
    }
}

impl Placer {
    pub fn new(budget: usize) -> Self {
        Self { budget, avoided: 0..0, crowded: FxHashSet::default() }
    }

    pub fn avoid(&mut self, range: Range<u64>) {
        self.avoided = range;
    }

    pub fn avoided(&self) -> &Range<u64> {
        &self.avoided
    }

    /// The index of the chunk that the code at `address` should go in.
    pub fn open_chunk(&self, chunks: &[Chunk], address: u64, tier: Tier) -> Option<usize> {
        let near = chunks
            .iter()
            .rposition(|it| it.open_for == Some(tier) && is_near(&it.range(), address));
        let anywhere = || chunks.iter().rposition(|it| it.open_for == Some(tier));
        near.or_else(|| self.crowded.contains(&(address / STRIDE)).then(anywhere)?)
    }

    /// Adds a chunk of at least `needed` bytes for the code at `address`, if the budget and the system allow.
    /// An empty cache takes one fragment whatever its size.
    pub fn add_chunk(
        &mut self,
        chunks: &mut Vec<Chunk>,
        address: u64,
        tier: Tier,
        needed: u64,
    ) -> bool {
        let neighbour = chunks.iter().map(Chunk::range).rfind(|chunk| is_near(chunk, address));
        let has_grown =
            chunks.iter().any(|it| it.open_for.is_none() && is_near(&it.range(), address));
        let wanted = if has_grown { HUGE_PAGE } else { FIRST_CHUNK };
        let size = wanted
            .min(self.budget as u64 / 4 / PAGE * PAGE)
            .max(needed.next_multiple_of(PAGE) + PAGE);
        if !chunks.is_empty()
            && chunks.iter().map(Chunk::size).sum::<usize>() + size as usize > self.budget
        {
            return false;
        }
        let beside =
            neighbour.iter().flat_map(|it| [it.start.wrapping_sub(size), it.end + size - 1]);
        // Below comes first: stacks and heaps grow into what is above an image.
        let strides = [8, 9, 10, 11, 12, 13, 7, 6, 5, 4, 3, 2, 1].map(|count| count * STRIDE);
        let below = strides.iter().filter_map(|&distance| address.checked_sub(distance));
        let above = strides.iter().map(|distance| address + distance);
        let near = beside
            .chain(below)
            .chain(above)
            .map(|start| start / size * size)
            .filter(|&start| {
                start >= STRIDE && is_near(&(start..start.saturating_add(size)), address)
            })
            .filter(|&start| !overlap(&(start..start + size), &self.avoided))
            .find_map(|start| Mapping::executable(Some(start), size).ok());
        if near.is_none() {
            self.crowded.insert(address / STRIDE);
        }
        let Some(memory) = near.or_else(|| Mapping::executable(None, size).ok()) else {
            return false;
        };
        if size == HUGE_PAGE {
            memory.prefer_huge_pages();
        } else if chunks.is_empty() {
            // The dynamic loader alone all but fills it.
            memory.populate(memory.range());
        }
        // A huge page is resident as a whole, so room that a part leaves unused is wasted.
        let model = chunks.iter().rfind(|it| it.tier == tier && it.open_for.is_none());
        let chunk =
            Chunk::new(memory, tier, model.filter(|_| size == HUGE_PAGE && needed < size / 64));
        chunks.push(chunk);
        true
    }
}
