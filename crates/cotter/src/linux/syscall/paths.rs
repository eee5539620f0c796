//! Calls that name a file: `/proc/self/exe` must be the guest's, and a write can change code.

use std::ffi::{CStr, CString};

use libc::*;
use rustix::fs::{AtFlags, FileType, fstat, statat};

use super::descriptors::own_proc_entry;
use super::memory::file_id;
use super::{Call, Outcome};
use crate::engine::regions::Region;
use crate::engine::{Thread, engine};
use crate::linux::descriptors::{self, Role};
use crate::linux::mapping::Mapping;
use crate::linux::memory;

/// Which argument is the path, for the calls that read a link or go through it. A folder's
/// descriptor comes before any path that is not first.
#[allow(non_upper_case_globals)]
fn path_argument(call: &Call) -> Option<usize> {
    let follows = |index: usize| call.arguments[index] & AT_SYMLINK_NOFOLLOW as u64 == 0;
    match call.number {
        SYS_open | SYS_creat | SYS_stat | SYS_statfs | SYS_access | SYS_readlink | SYS_getxattr => {
            Some(0)
        }
        SYS_openat | SYS_openat2 | SYS_readlinkat | SYS_faccessat | SYS_faccessat2 => Some(1),
        SYS_newfstatat if follows(3) => Some(1),
        SYS_statx if follows(2) => Some(1),
        _ => None,
    }
}

#[allow(non_upper_case_globals)]
fn opens_for_writing(call: &Call) -> bool {
    let flags = match call.number {
        SYS_creat => O_WRONLY as u64,
        SYS_open => call.arguments[1],
        SYS_openat => call.arguments[2],
        SYS_openat2 => memory::read(call.arguments[2]).unwrap_or(0),
        _ => 0,
    };
    flags & O_ACCMODE as u64 != 0
}

/// From now on, the code that is mapped from this file can change at any time.
fn note_writer(fd: i32) {
    let Ok(status) = fstat(descriptors::borrow(fd)) else { return };
    if FileType::from_raw_mode(status.st_mode) != FileType::RegularFile {
        return;
    }
    let id = (status.st_dev, status.st_ino);
    let is_own_memory = status.st_size == 0 && own_proc_entry(fd).is_some_and(|name| name == "mem");
    let mut space = engine().space();
    space.written_files.insert(fd, id);
    if is_own_memory {
        space.make_all_code_volatile();
    } else if space.mapped_files.contains(&id) {
        space.update(0..u64::MAX, |it| Region {
            file_is_writable: it.file_is_writable || it.file == Some(id),
            ..it
        });
    }
}

impl Thread {
    /// If `path` is the `exe` link of a process under Cotter, the link beside it that leads to
    /// that process's program.
    pub(super) fn program_link(&self, folder: i32, path: &CStr) -> Option<CString> {
        let parent = path
            .to_bytes()
            .strip_suffix(b"exe")
            .filter(|it| it.is_empty() || it.ends_with(b"/"))?;
        let (folder, reserved) = (descriptors::borrow(folder), &self.process.descriptors);
        let target = statat(folder, path, AtFlags::empty()).ok()?;
        if file_id(reserved.number(Role::Host)?)? != (target.st_dev, target.st_ino) {
            return None;
        }
        let link = format!("fd/{}", reserved.number(Role::Program)?);
        let link = CString::new([parent, link.as_bytes()].concat()).ok()?;
        statat(folder, &link, AtFlags::empty()).ok().map(|_| link)
    }

    pub(super) fn forward_with_path(&mut self, call: &Call) -> Outcome {
        let Some(index) = path_argument(call) else { return self.forward(call) };
        let folder = if index == 0 { AT_FDCWD } else { call.arguments[0] as i32 };
        let path = memory::read_path(call.arguments[index]).ok();
        let result = match path.and_then(|path| self.program_link(folder, &path)) {
            Some(link) if call.is_32_bit() => {
                let copy = Mapping::low_copy(link.as_bytes_with_nul())?;
                self.forward(&call.with(index, copy.start()))?
            }
            Some(link) => self.forward(&call.with(index, link.as_ptr() as u64))?,
            None => self.forward(call)?,
        };
        if opens_for_writing(call) {
            note_writer(result as i32);
        }
        Ok(result)
    }
}
