//! A piece of executable memory, in three parts: hot code, side code and profiles.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Relaxed, Release};

use cotter_x86::analysis::Snippet;
use cotter_x86::lower::{Fragment, Profile, Routines};
use cotter_x86::patch::{Patch, veneer};

use super::FragmentId;
use super::claim::Claim;
use crate::linux::mapping::{Mapping, PAGE};
use crate::x86::lookup;

/// Hot paths get chunks of their own, so that they lie close together.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Tier {
    First,
    Second,
}

pub struct Chunk {
    memory: Claim,
    pub tier: Tier,
    /// Where each part starts.
    starts: [u64; 3],
    /// What is free of each part.
    pub hot: Range<u64>,
    pub side: Range<u64>,
    /// On pages of their own: a store near code makes the processor fetch it again.
    pub profiles: Range<u64>,
    /// `None` once it is full.
    pub open_for: Option<Tier>,
    /// Veneers for the engine's routines, which are out of reach.
    pub routines: Routines,
    /// The large snippets that have a copy here, and where.
    pub shared: Vec<(Arc<Snippet>, u64)>,
    /// In the order of their addresses.
    pub fragments: Vec<FragmentId>,
}

/// Copies `code` to the start of the free part of a chunk, which must have room.
#[inline]
fn append(free: &mut Range<u64>, code: &[u8]) {
    assert!(code.len() <= free.clone().count());
    // SAFETY: this is room in a chunk that no code has used or can reach yet.
    unsafe { (free.start as *mut u8).copy_from_nonoverlapping(code.as_ptr(), code.len()) };
    free.start += code.len() as u64;
}

impl Chunk {
    /// It is divided as `model`, a full chunk of the same tier, has turned out to be used.
    pub fn new(memory: Mapping, tier: Tier, model: Option<&Self>) -> Self {
        let Range { start, end } = memory.range();
        let usual = if tier == Tier::First { [117, 27, 16] } else { [10, 6, 0] };
        let [hot, side, profiles] = model.map_or(usual, Self::shares);
        let code_end = (end - (end - start) * profiles / (hot + side + profiles)) / PAGE * PAGE;
        let side_start = start + (code_end - start) * hot / (hot + side) / 64 * 64;
        let mut chunk = Self {
            tier,
            starts: [start, side_start, code_end],
            memory: Claim::new(memory),
            hot: start..side_start,
            side: side_start..code_end,
            profiles: code_end..end,
            open_for: Some(tier),
            routines: lookup::routines(|routine| routine),
            shared: Vec::new(),
            fragments: Vec::new(),
        };
        chunk.routines = lookup::routines(|it| chunk.add_veneer(it).expect("a new chunk has room"));
        chunk
    }

    /// How much of each part is in use, with room for the proportions to change.
    fn shares(&self) -> [u64; 3] {
        let (free, room) = ([&self.hot, &self.side, &self.profiles], self.size() as u64 / 64);
        std::array::from_fn(|part| match free[part].start - self.starts[part] {
            0 if part == 2 && self.tier == Tier::Second => 0,
            used => used + room,
        })
    }

    pub fn range(&self) -> Range<u64> {
        self.memory.range()
    }

    pub fn size(&self) -> usize {
        self.range().count()
    }

    /// Adds a fragment, if that leaves some room for the veneers that links may need.
    pub fn add(&mut self, fragment: &Fragment, threshold: i32) -> bool {
        let profile = fragment.profile_size();
        let fits = fragment.hot().len() <= self.hot.clone().count()
            && fragment.side().len() + self.size() / 128 <= self.side.clone().count()
            && (profile == 0 || size_of::<Profile>() <= self.profiles.clone().count());
        if fits {
            append(&mut self.hot, fragment.hot());
            append(&mut self.side, fragment.side());
            if profile != 0 {
                let next = self.profiles.start + profile as u64;
                append(&mut self.profiles, &(-threshold).to_le_bytes());
                self.profiles.start = next;
            }
        }
        fits
    }

    /// Returns the address of a new jump to `target`.
    pub fn add_veneer(&mut self, target: u64) -> Option<u64> {
        let (code, start) = (veneer(target), self.side.start.next_multiple_of(8));
        (start + code.len() as u64 <= self.side.end).then(|| {
            self.side.start = start;
            append(&mut self.side, &code);
            start
        })
    }

    pub fn apply(&self, patch: Patch) {
        assert!(self.range().contains(&patch.word));
        // SAFETY: the word is aligned and in this mapping, and only this lock's holder writes it.
        let word = unsafe { AtomicU64::from_ptr(patch.word as *mut u64) };
        word.store(patch.applied_to(word.load(Relaxed)), Release);
    }
}
