//! The host's own mappings.
//!
//! A program may unmap a range and count on it staying free. So the host keeps out of the area from
//! which the kernel serves `mmap`: its heap grows by `brk` alone, and its mappings lie above that.

use std::ffi::c_void;
use std::ops::Range;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use rustix::io::Errno;
use rustix::mm::{self, Advice, MapFlags, MprotectFlags, ProtFlags};
use rustix::process::{Resource, getrlimit};

use super::layout::Area;

pub const PAGE: u64 = 4096;
pub const HUGE_PAGE: u64 = 2 << 20;

/// Where the kernel starts to place position-independent programs.
const PROGRAM_AREA: u64 = 0x5555_5555_0000;
const PROGRAM_AREA_32: u64 = 0x5655_5000;
const HOST_HEAP_ROOM: u64 = 32 << 30;
const HOST_MAPPING_ROOM: u64 = 128 << 30;
/// More than any host's program takes.
pub const HOST_AREA_BELOW: u64 = 1 << 28;
/// How far the host's area can reach beyond the start of its program.
pub const HOST_AREA_BYTES: u64 = HOST_AREA_BELOW + HOST_HEAP_ROOM + HOST_MAPPING_ROOM;
const GUEST_HEAP_ROOM: u64 = 320 << 30;

/// An address in the host's image, and so as random as the kernel was asked to make it.
pub fn anchor() -> u64 {
    (anchor as *const () as u64).max(PROGRAM_AREA) / PAGE * PAGE
}

/// Where a position-independent guest goes: about where the kernel would put it.
pub fn guest_program_address() -> u64 {
    match crate::x86::is_32_bit() {
        true => PROGRAM_AREA_32 + random_offset(256 * PAGE),
        false => anchor() - GUEST_HEAP_ROOM,
    }
}

/// Whole pages, of less than `span` bytes. It is the same each time if the kernel does not randomise.
pub fn random_offset(span: u64) -> u64 {
    (anchor() - PROGRAM_AREA) % span
}

pub(super) fn host_hint(size: u64) -> u64 {
    static USED: AtomicU64 = AtomicU64::new(0);
    anchor() + HOST_HEAP_ROOM + USED.fetch_add(size, Relaxed) % HOST_MAPPING_ROOM
}

/// Where the host's program, heap and mappings are. Its libraries lie among the guest's.
pub fn host_area() -> Range<u64> {
    anchor() - HOST_AREA_BELOW..anchor() + HOST_HEAP_ROOM + HOST_MAPPING_ROOM
}

pub fn confine_host_heap() {
    // A heap that cannot grow by its whole step does not grow at all.
    let is_limited =
        [Resource::As, Resource::Data].iter().any(|&it| getrlimit(it).current.is_some());
    for (parameter, value) in [
        (libc::M_MMAP_MAX, 0),
        (libc::M_ARENA_MAX, 1),
        (libc::M_TOP_PAD, if is_limited { 256 << 10 } else { 64 << 20 }),
        (libc::M_TRIM_THRESHOLD, 16 << 20),
    ] {
        // SAFETY: these only tune the allocator.
        unsafe { libc::mallopt(parameter, value) };
    }
    if super::attach::is_visit() {
        return;
    }
    // Page faults are a third of a short run, and a huge page spares hundreds of them.
    // SAFETY: the advice changes no data, and the blocks are never used.
    unsafe {
        let first = libc::malloc(PAGE as usize) as u64;
        let start = (first + 2 * PAGE).next_multiple_of(HUGE_PAGE);
        let size = (libc::sbrk(0) as u64).saturating_sub(start);
        if first != 0 && mm::madvise(start as _, size as usize, Advice::LinuxHugepage).is_ok() {
            std::hint::black_box(libc::malloc((start - first - PAGE) as usize));
        }
    }
}

/// Zeroed, private memory that is unmapped when dropped.
pub struct Mapping(Range<u64>);

impl Mapping {
    fn new(address: u64, size: u64, protection: ProtFlags, flags: MapFlags) -> Result<Self, Errno> {
        let flags = flags | MapFlags::PRIVATE | MapFlags::NORESERVE;
        let protection = protection | ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: no caller passes a flag that replaces other mappings.
        let start = unsafe { mm::mmap_anonymous(address as _, size as usize, protection, flags) }?;
        Ok(Self(start as u64..start as u64 + size))
    }

    fn in_area(area: Area, size: u64, protection: ProtFlags) -> Result<Self, Errno> {
        let start = area.place(size, |address, flags| {
            let flags = MapFlags::from_bits_retain(flags as u32);
            Ok(std::mem::ManuallyDrop::new(Self::new(address, size, protection, flags)?).start())
        })?;
        Ok(Self(start..start + size))
    }

    pub fn near(hint: u64, size: u64) -> Result<Self, Errno> {
        Self::new(hint, size, ProtFlags::empty(), MapFlags::empty())
    }

    /// These bytes, where the kernel's 32-bit entry can read them.
    pub fn low_copy(bytes: &[u8]) -> Result<Self, Errno> {
        let (size, flags) = (bytes.len() as u64, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
        let start = super::sys::map_low(0, size, libc::PROT_READ | libc::PROT_WRITE, flags)?;
        let copy = Self(start..start + size);
        super::memory::write_bytes(start, bytes).map(|()| copy)
    }

    pub fn at(address: u64, size: u64) -> Result<Self, Errno> {
        if !Area::Host.allows(&(address..address + size)) {
            return Err(Errno::EXIST);
        }
        Self::new(address, size, ProtFlags::empty(), MapFlags::FIXED_NOREPLACE)
    }

    pub fn for_host(size: usize, alignment: usize) -> Result<Self, Errno> {
        let (size, alignment) = ((size as u64).next_multiple_of(PAGE), alignment as u64);
        let padded = size + alignment - PAGE;
        let whole =
            std::mem::ManuallyDrop::new(Self::in_area(Area::Host, padded, ProtFlags::empty())?);
        let start = whole.start().next_multiple_of(alignment);
        drop((Self(whole.start()..start), Self(start + size..whole.0.end)));
        Ok(Self(start..start + size))
    }

    /// Writable and executable memory, at exactly `address` if one is given.
    pub fn executable(address: Option<u64>, size: u64) -> Result<Self, Errno> {
        match address {
            None => Self::in_area(Area::Cache, size, ProtFlags::EXEC),
            Some(start) if Area::Cache.allows(&(start..start + size)) => {
                Self::new(start, size, ProtFlags::EXEC, MapFlags::FIXED_NOREPLACE)
            }
            Some(_) => Err(Errno::EXIST),
        }
    }

    pub fn start(&self) -> u64 {
        self.0.start
    }

    pub fn range(&self) -> Range<u64> {
        self.0.clone()
    }

    fn advise(&self, range: Range<u64>, advice: Advice) -> Result<(), Errno> {
        // SAFETY: the range is within this mapping, which holds no Rust value that zeros would break.
        unsafe { mm::madvise(range.start as *mut c_void, range.count(), advice) }
    }

    /// Takes the page faults in one go, where the kernel can.
    pub fn populate(&self, range: Range<u64>) {
        let _ = self.advise(range, Advice::LinuxPopulateWrite);
    }

    pub fn prefer_huge_pages(&self) {
        let _ = self.advise(self.range(), Advice::LinuxHugepage);
    }

    /// Zeroes the pages in `range`.
    pub fn discard(&self, range: Range<u64>) {
        if self.advise(range.clone(), Advice::LinuxDontNeed).is_err() {
            // SAFETY: the range is within this mapping. The guest has locked it in memory.
            unsafe { (range.start as *mut u8).write_bytes(0, range.count()) };
        }
    }

    pub fn guard_start(&self, size: u64) -> Result<(), Errno> {
        // SAFETY: the pages are this mapping's, and are not in use.
        unsafe { mm::mprotect(self.start() as _, size as usize, MprotectFlags::empty()) }
    }
}

/// A file's contents, mapped among the host's own.
pub struct FileView {
    memory: Mapping,
    length: usize,
}

impl FileView {
    pub fn of(file: std::os::fd::BorrowedFd) -> Result<Self, Errno> {
        let length = rustix::fs::fstat(file)?.st_size as usize;
        let size = (length as u64).next_multiple_of(PAGE);
        // SAFETY: the address is only a hint.
        let start = unsafe {
            mm::mmap(host_hint(size) as _, length, ProtFlags::READ, MapFlags::PRIVATE, file, 0)
        }? as u64;
        Ok(Self { memory: Mapping(start..start + size), length })
    }
}

impl cotter_image::Contents for FileView {
    /// They would count twice in the process's resident size.
    fn release(&self) {
        let _ = self.memory.advise(self.memory.range(), Advice::LinuxDontNeed);
    }
}

impl AsRef<[u8]> for FileView {
    fn as_ref(&self) -> &[u8] {
        // SAFETY: the file is mapped. Changing it in place would break the guest as well.
        unsafe { std::slice::from_raw_parts(self.memory.start() as *const u8, self.length) }
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        if !self.0.is_empty() {
            // SAFETY: the range is this value's alone. If it cannot be unmapped, it only leaks.
            let _ = unsafe { mm::munmap(self.start() as _, self.range().count()) };
        }
    }
}
