//! Confining the host's memory to the addresses and the amount that the user allows.

use std::ops::Range;
use std::sync::OnceLock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use rustix::io::Errno;

use super::mapping::{self, PAGE};
use super::{libc_gate, sys};
use crate::engine::overlap;

const STACK_SIZES: Range<u64> = 256 << 10..1 << 30;
const USUAL_STACK_SIZE: u64 = 4 << 20;
/// Below this, the kernel may refuse to map anything.
const LOWEST_ADDRESS: u64 = 64 << 10;
const HIGHEST_ADDRESS: u64 = (1 << 47) - PAGE;
/// How far a search for room moves on from an address that is taken, at least.
const SEARCH_STEP: u64 = 1 << 20;

/// Where Cotter and the tool put their memory, for a program that needs certain addresses free.
///
/// Their binaries, and the files that they read symbols from, stay where the system puts them.
#[derive(Clone, Debug, Default)]
pub struct Layout {
    /// The addresses for the heap, the stacks and Cotter's tables.
    pub host_range: Option<Range<u64>>,
    /// The addresses for translated code.
    pub cache_range: Option<Range<u64>>,
    /// Addresses for none of those.
    pub avoided: Vec<Range<u64>>,
    /// The bytes of stack that the tool's code has on each of the program's threads. It is brought
    /// within 256 KiB and 1 GiB.
    pub stack_size: Option<u64>,
}

static LAYOUT: OnceLock<Layout> = OnceLock::new();
static HEAP_LIMIT: AtomicU64 = AtomicU64::new(u64::MAX);
static HEAP_SIZE: AtomicU64 = AtomicU64::new(0);

impl Layout {
    /// Makes it hold from now on. Call it at the start of `main`, before there are other threads.
    /// Returns whether the avoided addresses are all free of Cotter's memory.
    ///
    /// # Panics
    /// If it is called twice.
    #[track_caller]
    pub fn impose(self) -> bool {
        let is_clear = self.avoided.is_empty() || !occupied().iter().any(|it| self.avoids(it));
        let moves_heap = self.host_range.is_some();
        LAYOUT.set(self).expect("there is only one layout");
        if moves_heap {
            libc_gate::divert_mappings();
        }
        is_clear
    }

    fn avoids(&self, range: &Range<u64>) -> bool {
        self.avoided.iter().any(|avoided| overlap(avoided, range))
    }
}

/// What the host has mapped or will grow into. The stack is about to be the guest's.
fn occupied() -> Vec<Range<u64>> {
    let entries = super::maps::read("self").unwrap_or_default().into_iter();
    let ranges = entries.filter(|it| !it.region.is_stack).map(|it| it.range);
    ranges.chain([mapping::host_area()]).collect()
}

/// Makes `malloc` and `mmap` fail, for the tool and for Cotter, once they have taken `bytes` more
/// from the system. A higher limit than an earlier one has no effect. Call it before the program
/// starts, while no other thread is allocating.
pub fn limit_heap(bytes: u64) {
    HEAP_LIMIT.fetch_min(bytes, Relaxed);
    libc_gate::divert_mappings();
}

pub fn stack_size() -> u64 {
    let wanted = LAYOUT.get().and_then(|layout| layout.stack_size).unwrap_or(USUAL_STACK_SIZE);
    wanted.clamp(STACK_SIZES.start, STACK_SIZES.end).next_multiple_of(PAGE)
}

#[derive(Clone, Copy)]
pub enum Area {
    Host,
    Cache,
}

impl Area {
    pub fn range(self) -> Option<Range<u64>> {
        let layout = LAYOUT.get()?;
        [&layout.host_range, &layout.cache_range][self as usize].clone()
    }

    pub fn allows(self, wanted: &Range<u64>) -> bool {
        self.range().is_none_or(|range| range.start <= wanted.start && wanted.end <= range.end)
            && !LAYOUT.get().is_some_and(|layout| layout.avoids(wanted))
    }

    /// Calls `map` with a hint, or with exact addresses and the flag for that until one is free.
    /// It runs within `malloc`, and so must not allocate.
    pub fn place(
        self,
        size: u64,
        map: impl Fn(u64, i32) -> Result<u64, Errno>,
    ) -> Result<u64, Errno> {
        static LATEST: [AtomicU64; 2] = [const { AtomicU64::new(u64::MAX) }; _];
        let Some(range) = self.range() else { return map(mapping::host_hint(size), 0) };
        // From the top down, since programs start at low addresses.
        let below = |end: u64| {
            let highest =
                (end.min(range.end).min(HIGHEST_ADDRESS) / PAGE * PAGE).saturating_sub(size);
            (range.start.max(LOWEST_ADDRESS)..=highest).rev().step_by(size.max(SEARCH_STEP) as _)
        };
        let latest = &LATEST[self as usize];
        let found = below(latest.load(Relaxed))
            .chain(below(range.end))
            .filter(|&start| self.allows(&(start..start + size)))
            .map(|start| map(start, libc::MAP_FIXED_NOREPLACE))
            .find(|outcome| *outcome != Err(Errno::EXIST));
        found.unwrap_or(Err(Errno::NOMEM)).inspect(|&start| latest.store(start, Relaxed))
    }
}

/// `mmap`, for the host's libc.
pub(super) fn map_for_libc(
    [address, length, access, flags, fd, at]: [u64; 6],
) -> Result<u64, Errno> {
    let size = length.checked_next_multiple_of(PAGE).ok_or(Errno::NOMEM)?;
    let map = |address, more_flags: i32| {
        let arguments = [address, length, access, flags | more_flags as u64, fd, at];
        // SAFETY: it is the caller's own call, or one that replaces nothing.
        unsafe { sys::call(libc::SYS_mmap, &arguments) }
    };
    let grown = |used: u64| used.checked_add(size).filter(|&it| it <= HEAP_LIMIT.load(Relaxed));
    HEAP_SIZE.fetch_update(Relaxed, Relaxed, grown).map_err(|_| Errno::NOMEM)?;
    let is_free_to_place = address == 0 && flags & (libc::MAP_FIXED | libc::MAP_32BIT) as u64 == 0;
    let outcome = if is_free_to_place { Area::Host.place(size, map) } else { map(address, 0) };
    outcome.inspect_err(|_| note_unmapped(size))
}

pub(super) fn note_unmapped(length: u64) {
    let shrunk = |used: u64| Some(used.saturating_sub(length.next_multiple_of(PAGE)));
    let _ = HEAP_SIZE.fetch_update(Relaxed, Relaxed, shrunk);
}
