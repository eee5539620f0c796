//! A piece of executable memory. Hot code fills it from the start, and cold code from the end.

use std::mem::ManuallyDrop;
use std::ops::Range;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Relaxed, Release};
use std::sync::{Arc, Mutex};

use cotter_x86::analysis::Snippet;
use cotter_x86::lower::Routines;
use cotter_x86::patch::{Patch, veneer};

use super::FragmentId;
use crate::engine::lock;
use crate::engine::space::overlap;
use crate::linux::mapping::Mapping;
use crate::x86::{lookup, switch};

/// The chunks of all generations that are still mapped.
static MAPPED: Mutex<Vec<Range<u64>>> = Mutex::new(Vec::new());

pub fn any_in(range: &Range<u64>) -> bool {
    lock(&MAPPED).iter().any(|chunk| overlap(chunk, range))
}

pub struct Chunk {
    memory: ManuallyDrop<Mapping>,
    /// The room between hot and cold code.
    free: Range<u64>,
    is_open: bool,
    /// Veneers for the engine's routines, which are out of reach.
    pub routines: Routines,
    /// The large snippets that have a copy here, and where.
    pub shared: Vec<(Arc<Snippet>, u64)>,
    /// In the order of their addresses.
    pub fragments: Vec<FragmentId>,
}

impl Chunk {
    pub fn new(memory: Mapping) -> Self {
        lock(&MAPPED).push(memory.range());
        let mut chunk = Self {
            free: memory.range(),
            memory: ManuallyDrop::new(memory),
            is_open: true,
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

    pub fn free(&self) -> Range<u64> {
        self.free.clone()
    }

    pub fn is_open(&self) -> bool {
        self.is_open
    }

    pub fn close(&mut self) {
        self.is_open = false;
    }

    /// Adds a fragment's code, if that leaves some room for the veneers that links may need.
    pub fn add(&mut self, hot: &[u8], cold: &[u8]) -> bool {
        self.append(hot, cold, self.size() / 64)
    }

    /// Returns the address of a new jump to `target`.
    pub fn add_veneer(&mut self, target: u64) -> Option<u64> {
        let mut code = veneer(target);
        code.resize(code.len() + self.free.end as usize % 8, 0);
        self.append(&[], &code, 0).then_some(self.free.end)
    }

    fn append(&mut self, hot: &[u8], cold: &[u8], reserve: usize) -> bool {
        if hot.len() + cold.len() + reserve > self.free().count() {
            return false;
        }
        self.free.end -= cold.len() as u64;
        // SAFETY: both parts go into room of this mapping that no code has used or can reach yet.
        unsafe {
            (self.free.start as *mut u8).copy_from_nonoverlapping(hot.as_ptr(), hot.len());
            (self.free.end as *mut u8).copy_from_nonoverlapping(cold.as_ptr(), cold.len());
        }
        self.free.start += hot.len() as u64;
        true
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
