//! The guest's images: noticing that one is mapped or unmapped, and telling the tool.

use std::mem::offset_of;
use std::ops::Range;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::sync::Mutex;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicUsize};

use super::mapping::{FileView, PAGE};
use super::memory;
use crate::engine::{as_tool, engine, lock, overlap, standing};
use crate::{Image, ImageFile, ImageRole};

/// In the order of loading.
pub static LOADED: Mutex<Vec<Image>> = Mutex::new(Vec::new());
/// Those whose code is mapped, but perhaps not yet all their data.
static PENDING: Mutex<Vec<Image>> = Mutex::new(Vec::new());
static HAS_PENDING: AtomicBool = AtomicBool::new(false);

fn add(file: ImageFile, role: ImageRole) {
    static COUNT: AtomicUsize = AtomicUsize::new(0);
    lock(&PENDING).push(Image::new(file, COUNT.fetch_add(1, Relaxed) + 1, role));
    HAS_PENDING.store(true, Release);
}

/// The engine keeps a view of the file, which the guest may delete.
fn read(fd: BorrowedFd) -> Option<ImageFile> {
    let path = std::fs::read_link(format!("/proc/self/fd/{}", fd.as_raw_fd())).unwrap_or_default();
    ImageFile::parse(path, FileView::of(fd).ok()?).ok()
}

pub fn note_program(fd: BorrowedFd, bias: u64, role: ImageRole) {
    read(fd).into_iter().for_each(|file| add(file.with_bias(bias), role));
}

pub fn note_vdso(range: Range<u64>) {
    // Its section headers lie beyond what is loaded, but within the mapping.
    let table = memory::read::<u64>(range.start + offset_of!(libc::Elf64_Ehdr, e_shoff) as u64);
    let count = memory::read::<u16>(range.start + offset_of!(libc::Elf64_Ehdr, e_shnum) as u64);
    let (Ok(table), Ok(count)) = (table, count) else { return };
    let mut bytes = vec![0; table as usize + usize::from(count) * size_of::<libc::Elf64_Shdr>()];
    let _ = memory::read_bytes(range.start, &mut bytes);
    note_vdso_file(bytes, range.start);
}

pub fn note_vdso_file(bytes: Vec<u8>, address: u64) {
    let file = ImageFile::parse("[vdso]", bytes);
    file.into_iter().for_each(|file| add(file.with_bias(address), ImageRole::Vdso));
}

/// The guest has mapped executable pages of a file, from `offset` on, at `address`.
pub fn note_mapping(fd: BorrowedFd, address: u64, offset: u64, role: ImageRole) {
    // A library may lie in a gap between another image's segments.
    let has_page = |image: &Image| {
        image.segments().iter().any(|it| overlap(&it.range, &(address..address + PAGE)))
    };
    let is_known = [&LOADED, &PENDING].iter().any(|list| lock(list).iter().any(has_page));
    let Some(file) = (!is_known).then(|| read(fd)).flatten() else { return };
    let segment =
        file.segments().iter().find(|it| it.is_executable && it.offset / PAGE == offset / PAGE);
    if let Some(start) = segment.map(|segment| segment.range.start / PAGE * PAGE) {
        add(file.with_bias(address.wrapping_sub(start)), role);
    }
}

/// Tells the tool of the new images that `is_due` accepts. A loader has finished mapping one when
/// it closes a file, and at the latest when the image's code is about to run.
pub fn announce(is_due: impl Fn(&Image) -> bool) {
    if !HAS_PENDING.load(Acquire) {
        return;
    }
    let mut pending = lock(&PENDING);
    let due: Vec<_> = pending.extract_if(.., |image| is_due(image)).collect();
    HAS_PENDING.store(!pending.is_empty(), Release);
    drop(pending);
    for image in due {
        lock(&LOADED).push(image.clone());
        as_tool(|| engine().tool.image_loaded(&image));
    }
}

/// The guest is about to unmap `range`. The images whose code goes with it are still there.
pub fn unload(range: &Range<u64>) -> Vec<Image> {
    let goes = |image: &Image| {
        let mut code = image.segments().iter().filter(|segment| segment.is_executable);
        overlap(&image.range(), range)
            && code.all(|it| range.start <= it.range.start && it.range.end <= range.end)
    };
    if HAS_PENDING.load(Acquire) {
        lock(&PENDING).retain(|image| !goes(image));
    }
    let going: Vec<_> = lock(&LOADED).iter().filter(|image| goes(image)).cloned().collect();
    for image in &going {
        as_tool(|| engine().tool.image_unloaded(image));
        lock(&LOADED).retain(|other| other.id() != image.id());
        standing::remove(image.range());
    }
    going
}
