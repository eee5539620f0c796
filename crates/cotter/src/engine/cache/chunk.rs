//! A piece of executable memory, in three parts: hot code, side code and profiles.

use std::mem::ManuallyDrop;
use std::ops::Range;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Relaxed, Release};
use std::sync::{Arc, Mutex};

use cotter_x86::analysis::Snippet;
use cotter_x86::lower::{Fragment, Profile, Routines};
use cotter_x86::patch::{Patch, veneer};

use super::FragmentId;
use crate::engine::{lock, overlap};
use crate::linux::mapping::{Mapping, PAGE};
use crate::x86::{lookup, switch};

/// The chunks of all generations that are still mapped.
static MAPPED: Mutex<Vec<Range<u64>>> = Mutex::new(Vec::new());

pub fn any_in(range: &Range<u64>) -> bool {
    lock(&MAPPED).iter().any(|chunk| overlap(chunk, range))
}

/// Hot paths get chunks of their own, so that they lie close together.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Tier {
    First,
    Second,
}

pub struct Chunk {
    memory: ManuallyDrop<Mapping>,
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
fn append(free: &mut Range<u64>, code: &[u8]) {
    assert!(code.len() <= free.clone().count());
    // SAFETY: this is room in a chunk that no code has used or can reach yet.
    unsafe { (free.start as *mut u8).copy_from_nonoverlapping(code.as_ptr(), code.len()) };
    free.start += code.len() as u64;
}

impl Chunk {
    pub fn new(memory: Mapping, tier: Tier) -> Self {
        let Range { start, end } = memory.range();
        lock(&MAPPED).push(start..end);
        let code_end =
            if tier == Tier::First { (end - (end - start) / 16) / PAGE * PAGE } else { end };
        let side_start = start + (code_end - start) / 8 * if tier == Tier::First { 6 } else { 5 };
        let mut chunk = Self {
            memory: ManuallyDrop::new(memory),
            hot: start..side_start,
            side: side_start..code_end,
            profiles: code_end..end,
            open_for: Some(tier),
            routines: Routines { exit: 0, jump_miss: 0, call_miss: 0 },
            shared: Vec::new(),
            fragments: Vec::new(),
        };
        let mut reach = |routine| chunk.add_veneer(routine).expect("a new chunk has room");
        chunk.routines = Routines {
            exit: reach(switch::exit_routine()),
            jump_miss: reach(lookup::jump_miss_routine()),
            call_miss: reach(lookup::call_miss_routine()),
        };
        chunk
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
            let mut countdowns = [0; size_of::<Profile>() / 4];
            countdowns[..4].fill(threshold);
            append(&mut self.profiles, &bytemuck::bytes_of(&countdowns)[..profile]);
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

impl Drop for Chunk {
    fn drop(&mut self) {
        // The guest may take the addresses as soon as they are off the list.
        let mut mapped = lock(&MAPPED);
        mapped.retain(|range| *range != self.range());
        // SAFETY: it is not used again.
        unsafe { ManuallyDrop::drop(&mut self.memory) };
    }
}
