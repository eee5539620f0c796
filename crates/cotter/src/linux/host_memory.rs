//! The host's own images, for the analysis compiler and for messages.

use std::cell::RefCell;
use std::ffi::{CStr, OsStr, c_void};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use cotter_x86::analysis::Host;

use super::memory;
use object::elf::{DT_PLTGOT, DT_PLTRELSZ};

const PUSH: u8 = 0x68;
const ENDBR64: [u8; 4] = [0xf3, 0x0f, 0x1e, 0xfa];

/// An image that the host's loader has mapped.
pub struct HostImage<'a> {
    /// Empty for the main program.
    pub name: &'a CStr,
    bias: u64,
    headers: &'a [libc::Elf64_Phdr],
    /// How many images have been loaded and unloaded in all.
    changes: u64,
}

impl HostImage<'_> {
    fn segments(&self, kind: u32) -> impl Iterator<Item = (Range<u64>, u32)> {
        let of_kind = self.headers.iter().filter(move |header| header.p_type == kind);
        of_kind.map(|header| {
            (
                self.bias + header.p_vaddr..self.bias + header.p_vaddr + header.p_memsz,
                header.p_flags,
            )
        })
    }

    /// The words that PLT entries jump through.
    fn jump_slots(&self) -> Option<Range<u64>> {
        let entries = self.segments(libc::PT_DYNAMIC).next()?.0.step_by(16);
        let entries: Vec<[u64; 2]> =
            entries.map_while(|address| memory::read(address).ok()).collect();
        let value = |tag: object::elf::DynamicTag| {
            entries.iter().find(|entry| entry[0] == tag.0 as u64).map(|entry| entry[1])
        };
        let start = value(DT_PLTGOT)? + 3 * 8;
        Some(start..start + value(DT_PLTRELSZ)? / 3)
    }
}

/// Returns the first thing that `visit` finds.
pub fn find_in_images<T, F: FnMut(HostImage) -> Option<T>>(visit: F) -> Option<T> {
    extern "C" fn each<T, F: FnMut(HostImage) -> Option<T>>(
        info: *mut libc::dl_phdr_info,
        _: usize,
        data: *mut c_void,
    ) -> i32 {
        // SAFETY: the loader passes a valid record, and the data is the pair below.
        let (image, (visit, found)) = unsafe {
            let info = &*info;
            let headers = std::slice::from_raw_parts(info.dlpi_phdr, info.dlpi_phnum.into());
            let changes = info.dlpi_adds + info.dlpi_subs;
            (
                HostImage {
                    name: CStr::from_ptr(info.dlpi_name),
                    bias: info.dlpi_addr,
                    headers,
                    changes,
                },
                &mut *data.cast::<(F, Option<T>)>(),
            )
        };
        *found = visit(image);
        found.is_some().into()
    }
    let mut data = (visit, None);
    // SAFETY: the callback gets the type of data that it expects.
    unsafe { libc::dl_iterate_phdr(Some(each::<T, F>), (&raw mut data).cast()) };
    data.1
}

pub fn is_in_image(range: &Range<u64>) -> bool {
    let has_it = |image: &HostImage| {
        image.segments(libc::PT_LOAD).any(|it| crate::engine::overlap(&it.0, range))
    };
    find_in_images(|image| has_it(&image).then_some(())).is_some()
}

/// The file that `address` was loaded from, and its bias.
pub fn file_at(address: u64) -> Option<(PathBuf, u64)> {
    find_in_images(|image| {
        image.segments(libc::PT_LOAD).find(|segment| segment.0.contains(&address))?;
        let name = if image.name.is_empty() { b"/proc/self/exe" } else { image.name.to_bytes() };
        Some((OsStr::from_bytes(name).into(), image.bias))
    })
}

#[derive(Default)]
struct Map {
    changes: u64,
    constant: Vec<Range<u64>>,
    jump_slots: Vec<Range<u64>>,
}

#[derive(Default)]
pub struct HostMemory(RefCell<Map>);

impl Host for HostMemory {
    fn state_offset(&self) -> usize {
        crate::engine::Seat::state_offset()
    }

    fn read_constant(&self, address: u64, into: &mut [u8]) -> bool {
        let map = &mut *self.0.borrow_mut();
        let end = address.saturating_add(into.len() as u64);
        let covers = |ranges: &[Range<u64>]| {
            ranges.iter().any(|range| range.start <= address && end <= range.end)
        };
        if !covers(&map.constant)
            && find_in_images(|image| Some(image.changes)) != Some(map.changes)
        {
            *map = Map::default();
            find_in_images(|image| {
                let read_only =
                    image.segments(libc::PT_LOAD).filter(|segment| segment.1 & libc::PF_W == 0);
                map.constant.extend(
                    read_only.chain(image.segments(libc::PT_GNU_RELRO)).map(|segment| segment.0),
                );
                map.jump_slots.extend(image.jump_slots());
                map.changes = image.changes;
                None::<()>
            });
        }
        // A slot changes once, from the stub that binds it to the function.
        let is_bound = || {
            let code = memory::read(address).and_then(memory::read::<[u8; 5]>);
            code.is_ok_and(|code| code.strip_prefix(&ENDBR64).unwrap_or(&code)[0] != PUSH)
        };
        (covers(&map.constant) || (covers(&map.jump_slots) && is_bound()))
            && memory::read_bytes(address, into).is_ok()
    }
}
