//! Reading and writing guest memory, with an error in place of a fault.
//!
//! The guest can reach the host's memory too, and these functions let it do no more than that.

use std::ffi::CString;
use std::ops::Range;

use bytemuck::{AnyBitPattern, NoUninit, Pod};
use rustix::io::Errno;
use rustix::mm::{self, MapFlags, ProtFlags};

use super::mapping::PAGE;
use super::{probing, sys};
use crate::Architecture;
use crate::engine::Space;
use crate::engine::regions::Region;
use crate::x86::{architecture, guarded, vector};

/// Returns whether every byte was copied.
///
/// # Safety
/// Writing at `to`, if it is possible, must be sound.
pub unsafe fn copy(to: *mut u8, from: *const u8, length: usize) -> bool {
    // SAFETY: the caller says so.
    unsafe {
        if !probing::is_on() {
            return guarded::copy(to, from, length);
        }
        // The handler for faults is the program's, so the kernel must do it.
        let [to, from] = [to as u64, from as u64].map(|start| [start, length as u64]);
        let arguments = [sys::tid(), sys::address_of(&to), 1, sys::address_of(&from), 1, 0];
        sys::call(libc::SYS_process_vm_readv, &arguments) == Ok(length as u64)
    }
}

pub fn read_bytes(address: u64, into: &mut [u8]) -> Result<(), Errno> {
    // SAFETY: the destination is valid, and a bad source only fails.
    let copied = unsafe { copy(into.as_mut_ptr(), address as *const u8, into.len()) };
    copied.then_some(()).ok_or(Errno::FAULT)
}

pub fn write_bytes(address: u64, from: &[u8]) -> Result<(), Errno> {
    // SAFETY: the source is valid, and the destination is where the guest asked for it.
    let copied = unsafe { copy(address as *mut u8, from.as_ptr(), from.len()) };
    copied.then_some(()).ok_or(Errno::FAULT)
}

/// As [`read_bytes`], for memory that may be execute-only.
pub fn read_code(address: u64, into: &mut [u8]) -> Result<(), Errno> {
    read_bytes(address, into).or_else(|_| vector::with_all_keys(|| read_bytes(address, into)))
}

pub fn read<T: Pod + AnyBitPattern>(address: u64) -> Result<T, Errno> {
    let mut value = T::zeroed();
    read_bytes(address, bytemuck::bytes_of_mut(&mut value)).map(|()| value)
}

/// Reads an unsigned number of up to 8 bytes.
pub fn read_number(address: u64, size: usize) -> Result<u64, Errno> {
    let mut bytes = [0; 8];
    read_bytes(address, &mut bytes[..size]).map(|()| u64::from_le_bytes(bytes))
}

/// Reads a pointer or a `long` of the guest's.
pub fn read_word(address: u64) -> Result<u64, Errno> {
    read_number(address, architecture().word_size())
}

/// Those words, as the guest's memory would hold them.
pub fn pack_words(words: &[u64], architecture: Architecture) -> Vec<u8> {
    words
        .iter()
        .flat_map(|word| word.to_le_bytes().into_iter().take(architecture.word_size()))
        .collect()
}

/// A null pointer gives `None`.
pub fn read_optional<T: Pod>(address: u64) -> Result<Option<T>, Errno> {
    (address != 0).then(|| read(address)).transpose()
}

pub fn write<T: NoUninit>(address: u64, value: T) -> Result<(), Errno> {
    write_bytes(address, bytemuck::bytes_of(&value))
}

/// A null pointer asks for nothing.
pub fn write_optional<T: NoUninit>(address: u64, value: T) -> Result<(), Errno> {
    if address == 0 { Ok(()) } else { write(address, value) }
}

/// Reads a string that takes at most `limit` bytes with its terminator, or fails with `too_long`.
pub fn read_string(address: u64, limit: usize, too_long: Errno) -> Result<CString, Errno> {
    let mut text = Vec::new();
    while text.len() < limit {
        let (start, at) = (text.len(), address.wrapping_add(text.len() as u64));
        let piece = (PAGE - at % PAGE).min(256) as usize;
        text.resize((start + piece).min(limit), 0);
        read_bytes(at, &mut text[start..])?;
        if let Some(length) = text[start..].iter().position(|&byte| byte == 0) {
            text.truncate(start + length);
            return Ok(CString::new(text).expect("it ends at its first zero"));
        }
    }
    Err(too_long)
}

pub fn read_path(address: u64) -> Result<CString, Errno> {
    read_string(address, libc::PATH_MAX as usize, Errno::NAMETOOLONG)
}

/// Maps those of `pages` that are free, as a writable `region` of the guest's.
pub fn fill_gaps(pages: Range<u64>, region: Region, space: &mut Space) -> Result<(), Errno> {
    let size = pages.end.saturating_sub(pages.start);
    let mut access = ProtFlags::READ | ProtFlags::WRITE;
    access.set(ProtFlags::EXEC, region.executable);
    let flags = MapFlags::PRIVATE | MapFlags::NORESERVE | MapFlags::FIXED_NOREPLACE;
    // SAFETY: it replaces nothing.
    match unsafe { mm::mmap_anonymous(pages.start as _, size as usize, access, flags) } {
        Ok(_) => space.replace(pages, Some(region)),
        Err(Errno::EXIST) if size > PAGE => {
            let middle = pages.start + size / PAGE / 2 * PAGE;
            fill_gaps(pages.start..middle, region, space)?;
            fill_gaps(middle..pages.end, region, space)?;
        }
        Err(Errno::EXIST) => {}
        Err(error) => return Err(error),
    }
    Ok(())
}
