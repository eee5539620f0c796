//! The descriptors that the engine keeps open. They sit high, and move away as the guest nears them.

use std::io::Write;
use std::mem::ManuallyDrop;
use std::os::fd::{AsFd, BorrowedFd, FromRawFd, IntoRawFd, OwnedFd, RawFd};
use std::sync::atomic::AtomicI32;
use std::sync::atomic::Ordering::Relaxed;

use rustix::io::{Errno, FdFlags, fcntl_dupfd_cloexec, fcntl_setfd};
use rustix::process::{Resource, getrlimit};

/// Above what `select` can take and most programs use, yet low enough to keep forks cheap.
const FIRST_HOME: RawFd = 1024;
/// How close the guest's descriptors may come.
const MARGIN: RawFd = 16;
const ROLES: usize = 8;
const NONE: RawFd = -1;

#[derive(Clone, Copy, serde::Serialize, serde::Deserialize)]
pub enum Role {
    /// The stderr that the first process was started with.
    Stderr,
    /// Likewise the stdout, for a tool that prints.
    Stdout,
    /// The `cotter` command or the tool's binary, for each `exec`.
    Host,
    /// The guest's executable, which stands in for `/proc/self/exe`.
    Program,
    /// The first process's report.
    Report,
    /// A file of the tool's, on its way over an `exec`.
    Kept,
    /// The working folder of the command that has attached.
    Folder,
    /// The socket to that command.
    Visitor,
}

/// They stay open across `exec`, for the next host.
#[derive(serde::Serialize, serde::Deserialize)]
pub struct Descriptors([AtomicI32; ROLES]);

impl Default for Descriptors {
    fn default() -> Self {
        Self([NONE; ROLES].map(AtomicI32::new))
    }
}

impl Clone for Descriptors {
    fn clone(&self) -> Self {
        Self(self.0.each_ref().map(|fd| fd.load(Relaxed).into()))
    }
}

/// A view of a descriptor that may not be open, for calls that then simply fail.
pub fn borrow(fd: RawFd) -> BorrowedFd<'static> {
    // SAFETY: rustix passes the number on and closes nothing. Only -1 would be invalid.
    unsafe { BorrowedFd::borrow_raw(if fd < 0 && fd != libc::AT_FDCWD { RawFd::MAX } else { fd }) }
}

/// # Safety
/// Nothing else may own `fd`.
pub unsafe fn own(fd: RawFd) -> OwnedFd {
    // SAFETY: the caller says so.
    unsafe { OwnedFd::from_raw_fd(fd) }
}

/// Copies `fd` to `wanted` or above, or as near to it as the limit allows.
fn copy_high(fd: BorrowedFd, wanted: RawFd) -> Result<OwnedFd, Errno> {
    let limit = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX).min(RawFd::MAX as u64);
    let mut floors = (3..=wanted.min(limit as RawFd - ROLES as RawFd).max(3)).rev();
    let copy = floors.find_map(|floor| match fcntl_dupfd_cloexec(fd, floor) {
        Err(Errno::MFILE) => None,
        result => Some(result),
    });
    let copy = copy.unwrap_or(Err(Errno::MFILE))?;
    fcntl_setfd(&copy, FdFlags::empty())?;
    Ok(copy)
}

impl Descriptors {
    pub fn number(&self, role: Role) -> Option<RawFd> {
        Some(self.0[role as usize].load(Relaxed)).filter(|&fd| fd != NONE)
    }

    pub fn numbers(&self) -> impl Iterator<Item = RawFd> {
        self.0.iter().map(|fd| fd.load(Relaxed)).filter(|&fd| fd != NONE)
    }

    pub fn is_reserved(&self, fd: RawFd) -> bool {
        self.numbers().any(|own| own == fd) || super::tool_descriptors::contains(fd)
    }

    /// The runs of numbers from `first` to `last` that are not reserved, or `None` if that is all.
    pub fn around_reserved(&self, first: u32, last: u32) -> Option<Vec<[u64; 2]>> {
        let (first, last) = (u64::from(first), u64::from(last));
        let reserved = self.numbers().chain(super::tool_descriptors::all()).map(|fd| fd as u64);
        let mut reserved: Vec<_> = reserved.filter(|fd| (first..=last).contains(fd)).collect();
        reserved.sort_unstable();
        let starts = [first].into_iter().chain(reserved.iter().map(|fd| fd + 1));
        let runs = starts.zip(reserved.iter().copied().chain([last + 1])).filter(|it| it.0 < it.1);
        (!reserved.is_empty()).then(|| runs.map(|(start, end)| [start, end - 1]).collect())
    }

    /// Whether the guest's using `fd` means that it may soon want one of these.
    pub fn is_near(&self, fd: RawFd) -> bool {
        self.numbers().any(|own| (own - MARGIN..=own).contains(&fd))
    }

    /// A descriptor that the guest would have open if it were near.
    pub fn sentinel(&self) -> Option<RawFd> {
        self.numbers().min().map(|lowest| lowest - MARGIN)
    }

    /// Keeps a copy of `fd`. The limit on descriptors must have been lifted.
    pub fn keep(&self, role: Role, fd: impl AsFd) -> Result<(), Errno> {
        let slot = &self.0[role as usize];
        close(slot.swap(NONE, Relaxed));
        let home = self.numbers().min().unwrap_or(FIRST_HOME);
        slot.store(copy_high(fd.as_fd(), home)?.into_raw_fd(), Relaxed);
        Ok(())
    }

    pub fn take(&self, role: Role) -> Option<OwnedFd> {
        let fd = self.0[role as usize].swap(NONE, Relaxed);
        // SAFETY: the table owned it, and has let go.
        (fd != NONE).then(|| unsafe { own(fd) })
    }

    /// Moves away from `fd`: upwards if there is room, and else only as far as to free it. The
    /// limit on descriptors must have been lifted.
    pub fn avoid(&self, fd: RawFd) {
        for slot in &self.0 {
            let old = slot.load(Relaxed);
            if let Ok(copy) = copy_high(borrow(old), fd.saturating_mul(4))
                && (old == fd || std::os::fd::AsRawFd::as_raw_fd(&copy) > old + MARGIN)
            {
                close(slot.swap(copy.into_raw_fd(), Relaxed));
            }
        }
    }

    /// Whether a program that runs natively after `exec` would get them.
    pub fn set_inheritable(&self, inheritable: bool) {
        let flags = if inheritable { FdFlags::empty() } else { FdFlags::CLOEXEC };
        for fd in self.numbers() {
            // A program that runs natively may have closed it.
            let _ = fcntl_setfd(borrow(fd), flags);
        }
    }

    pub fn close_all(&self) {
        self.0.iter().for_each(|slot| close(slot.swap(NONE, Relaxed)));
    }

    pub fn write_all(&self, role: Role, bytes: &[u8]) -> std::io::Result<()> {
        let Some(fd) = self.number(role) else { return Ok(()) };
        // SAFETY: the file is never dropped, so the descriptor stays this table's.
        let mut file = ManuallyDrop::new(unsafe { std::fs::File::from_raw_fd(fd) });
        super::signal::write_unnoticed(|| file.write_all(bytes))
    }
}

pub fn close(fd: RawFd) {
    if fd != NONE {
        // SAFETY: the table owned it, and has let go.
        drop(unsafe { own(fd) });
    }
}
