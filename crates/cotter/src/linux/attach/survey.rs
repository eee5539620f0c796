//! Finding out what a process has mapped, when the engine has not seen it happen.

use std::fs::File;
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;

use crate::ImageRole;
use crate::engine::Space;
use crate::linux::mapping::host_area;
use crate::linux::maps::{self, Entry};
use crate::linux::{host_memory, images, loader, sys};

pub fn note_all(space: &mut Space, auxiliary_vector: &[[u64; 2]]) {
    let value = |kind| auxiliary_vector.iter().find(|it| it[0] == kind).map_or(0, |it| it[1]);
    let is_hosts = |it: &Entry| {
        host_area().contains(&it.range.start)
            || crate::engine::cache::is_claimed(&it.range)
            || (it.region.file.is_some() && host_memory::is_in_image(&it.range))
    };
    let mut entries = maps::read("self").unwrap_or_default();
    entries.retain(|it| !is_hosts(it) && (it.range.start as i64) > 0);
    space.replace(0..u64::MAX, None);
    for entry in &entries {
        space.mapped_files.extend(entry.region.file);
        space.replace(entry.range.clone(), Some(entry.region));
    }
    space.heap = sys::host_break()..sys::host_break();
    space.has_real_heap = true;

    // As at a start, the program comes first, then its loader and the vDSO.
    let file_at = |address| entries.iter().find(|it| it.range.contains(&address))?.region.file;
    let code = entries.iter().filter(|it| it.region.executable && !it.region.shared);
    for (role, kind) in [(ImageRole::Program, libc::AT_PHDR), (ImageRole::Loader, libc::AT_BASE)] {
        let file = file_at(value(kind));
        code.clone()
            .filter(|it| file.is_some() && it.region.file == file)
            .for_each(|it| note_image(it, role));
    }
    let _ = loader::note_vdso(value(libc::AT_SYSINFO_EHDR), space);
    // The kernel maps each library below the last.
    code.rev().for_each(|entry| note_image(entry, ImageRole::Library));
}

/// The name may have come to mean another file, or none.
fn note_image(entry: &Entry, role: ImageRole) {
    let Some((_, inode)) = entry.region.file else { return };
    let by_range = format!("/proc/self/map_files/{:x}-{:x}", entry.range.start, entry.range.end);
    let paths = [entry.name.as_path(), by_range.as_ref(), "/proc/self/exe".as_ref()];
    // An overlay file system lists another device than its files have.
    let is_it = |file: &File| file.metadata().is_ok_and(|it| it.ino() == inode);
    if let Some(file) = paths.into_iter().filter_map(|path| File::open(path).ok()).find(is_it) {
        images::note_mapping(file.as_fd(), entry.range.start, entry.offset, role);
    }
}
