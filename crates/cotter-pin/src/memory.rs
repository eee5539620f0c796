//! The switches that place and limit memory, and the tool's allocations.

use std::ffi::{OsStr, c_void};
use std::ops::Range;
use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use cotter::Layout;
use rustix::process::{Resource, getrlimit};

use crate::command::command;
use crate::ffi::{self, lock};
use crate::messages::{fail, warn};
use crate::text::parse_integer;

static IS_RESERVED: AtomicBool = AtomicBool::new(false);
/// The tool's function for when memory runs out, and its value.
static ON_EXHAUSTION: Mutex<(u64, u64)> = Mutex::new((0, 0));

/// What the command line says of memory.
#[derive(Default)]
pub struct Wishes {
    pub layout: Layout,
    pub heap_limit: Option<u64>,
    /// Ranges for the program to start with, and whether each is for code.
    reserved: Vec<(Range<u64>, bool)>,
}

/// Reads `LOW:HIGH`. `0:0` means no range.
pub fn parse_range(text: &OsStr) -> Option<Range<u64>> {
    let text = text.to_string_lossy();
    let ends = text.split_once(':').map(|it| parse_integer(it.0, 64)..parse_integer(it.1, 64));
    match ends {
        Some(Range { start: 0, end: 0 }) => None,
        Some(range) if !range.is_empty() => Some(range),
        _ => fail!("expected an address range LOW:HIGH, not {text:?}"),
    }
}

impl Wishes {
    /// Each line of the file has two hexadecimal addresses, and then `text` or `data`.
    pub fn reserve_from(&mut self, path: &OsStr) {
        let shown = path.display();
        let text = std::fs::read_to_string(path)
            .unwrap_or_else(|error| fail!("-reserve_memory: cannot read {shown}: {error}"));
        for line in text.split(['\n', '\r']).filter(|line| !line.trim().is_empty()) {
            let mut words = line.split_whitespace();
            let mut address =
                || u64::from_str_radix(words.next()?.trim_start_matches("0x"), 16).ok();
            let range = address().zip(address()).map(|(low, high)| low..high);
            let Some(range) = range.filter(|range| !range.is_empty()) else {
                fail!("-reserve_memory: {shown} has {line:?}, and not `LOW HIGH text|data`");
            };
            self.layout.avoided.push(range.clone());
            self.reserved.push((range, words.next() == Some("text")));
        }
    }

    pub fn impose(&self) {
        if self.layout.clone().impose() {
            IS_RESERVED.store(!self.layout.avoided.is_empty(), Relaxed);
        } else {
            warn("some of the restricted or reserved addresses are in use already");
        }
        self.heap_limit.into_iter().for_each(cotter::limit_heap);
    }

    /// The program is loaded, and has not run yet.
    pub fn provide_reserved(&self) {
        for (range, is_code) in &self.reserved {
            if let Err(error) = cotter::provide_memory(range.clone(), *is_code) {
                fail!("-reserve_memory: cannot map {:#x}:{:#x}: {error}", range.start, range.end);
            }
        }
    }
}

pub fn address_space_limit() -> Option<u64> {
    getrlimit(Resource::As).current
}

pub extern "C" fn PIN_WasMemoryReservedInLoadTime() -> bool {
    IS_RESERVED.load(Relaxed)
}

pub extern "C" fn PIN_AddOutOfMemoryFunction(function: u64, value: u64) {
    *lock(&ON_EXHAUSTION) = (function, value);
}

/// If there is no memory, lets the tool free some and tries again. As under Pin, reaching
/// `-pin_memory_size` is a plain failure.
fn persistently(size: usize, attempt: impl Fn() -> *mut c_void) -> *mut c_void {
    let block = attempt();
    if !block.is_null() || size == 0 || command().memory.heap_limit.is_some() {
        return block;
    }
    let (function, value) = *lock(&ON_EXHAUSTION);
    if function != 0 {
        ffi::call(function, &[size as u64, value]);
    }
    attempt()
}

/// The tool's `malloc`. Pin's allocator mostly hands out fresh pages, and some tools count on their
/// zeros. Cotter's heap has been used by the time that the tool starts.
pub extern "C" fn cotter_allocate(size: usize) -> *mut c_void {
    // SAFETY: any size will do.
    persistently(size, || unsafe { libc::calloc(1, size) })
}

/// The tool's `realloc`, which adds zeros too.
pub extern "C" fn cotter_reallocate(old: *mut c_void, size: usize) -> *mut c_void {
    // SAFETY: the tool passes null or a block of `malloc`'s, and only its new part is written.
    unsafe {
        let kept = libc::malloc_usable_size(old);
        let block = persistently(size, || libc::realloc(old, size));
        let added = libc::malloc_usable_size(block).saturating_sub(kept);
        if added > 0 {
            block.byte_add(kept).write_bytes(0, added);
        }
        block
    }
}

/// The tool's `posix_memalign`. Pin's takes alignments below a pointer's size.
pub extern "C" fn cotter_allocate_aligned(to: &mut *mut c_void, unit: usize, size: usize) -> i32 {
    if !unit.is_power_of_two() {
        return libc::EINVAL;
    }
    // SAFETY: the alignment is valid.
    *to = persistently(size, || unsafe { libc::memalign(unit, size) });
    if to.is_null() { libc::ENOMEM } else { 0 }
}

/// `OS_MEMORY_AT_ADDR_INFORMATION`.
#[derive(Default)]
#[repr(C)]
pub struct Mapping {
    start: u64,
    size: u64,
    protection: u32,
    is_shared: u32,
    kind: u32,
}

/// Describes the mapping that has `address`, or else the next one above it, or an empty one.
pub extern "C" fn cotter_query_memory(address: u64, found: &mut Mapping) -> bool {
    let parse = |line: &str| {
        let (start, rest) = line.split_once('-')?;
        let (end, access) = rest.split_once(' ')?;
        let [start, end] = [start, end].map(|it| u64::from_str_radix(it, 16).ok());
        let has = |index: usize, letter| u32::from(access.as_bytes().get(index) == Some(&letter));
        let protection = has(0, b'r') | has(1, b'w') << 1 | has(2, b'x') << 2;
        let (start, size) = (start?, end? - start?);
        (address < end?).then_some(Mapping {
            start,
            size,
            protection,
            is_shared: has(3, b's'),
            kind: 0,
        })
    };
    let Ok(maps) = std::fs::read("/proc/self/maps") else { return false };
    *found = String::from_utf8_lossy(&maps).lines().find_map(parse).unwrap_or_default();
    true
}
