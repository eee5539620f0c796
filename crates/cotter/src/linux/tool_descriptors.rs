//! The descriptors that the tool has opened. It knows their numbers, so they cannot move again.

use std::os::fd::{IntoRawFd, RawFd};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicI32, AtomicU64};

use rustix::io::{Errno, fcntl_dupfd_cloexec};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use super::{descriptors, sys};

/// Well above the engine's own, and still within a table that is cheap to fork.
const HOME: u64 = 3840;
const TRACKED: usize = 1 << 14;

/// The first number that they can have, once there has been one.
static FLOOR: AtomicI32 = AtomicI32::new(RawFd::MAX);
static OPEN: [AtomicU64; TRACKED / 64] = [const { AtomicU64::new(0) }; _];
/// The child of the tool's own `posix_spawn` shares this memory, but not the descriptors.
static OWNER: AtomicU64 = AtomicU64::new(0);

fn bit(fd: RawFd) -> Option<(&'static AtomicU64, u64)> {
    let index = usize::try_from(fd.checked_sub(FLOOR.load(Relaxed))?).ok()?;
    Some((OPEN.get(index / 64)?, 1 << (index % 64)))
}

pub fn contains(fd: RawFd) -> bool {
    bit(fd).is_some_and(|(word, bit)| word.load(Relaxed) & bit != 0)
}

pub fn all() -> impl Iterator<Item = RawFd> {
    let floor = FLOOR.load(Relaxed);
    (floor..floor.saturating_add(TRACKED as RawFd)).filter(|&fd| contains(fd))
}

/// Runs `open` with no limit on descriptors but the hard one.
pub fn with_room<T>(open: impl FnOnce() -> T) -> T {
    let limit = getrlimit(Resource::Nofile);
    let is_lifted = limit.current != limit.maximum
        && setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit }).is_ok();
    let result = open();
    if is_lifted {
        let _ = setrlimit(Resource::Nofile, limit);
    }
    result
}

/// The first number that they get, given the hard limit on descriptors.
pub fn floor_under(hard: u64) -> RawFd {
    HOME.min(hard - hard / 4) as RawFd
}

/// Moves a new descriptor high, and returns its new number.
pub fn adopt(fd: u64) -> Result<u64, Errno> {
    // Rust's runtime fills in closed standard descriptors, and counts on their numbers.
    if fd <= 2 && crate::engine::Engine::if_started().is_none() {
        return Ok(fd);
    }
    // SAFETY: the kernel has just made it, and the tool has not seen it.
    let low = unsafe { descriptors::own(fd as RawFd) };
    let hard = getrlimit(Resource::Nofile).maximum.unwrap_or(u64::MAX);
    let _ = FLOOR.compare_exchange(RawFd::MAX, floor_under(hard), Relaxed, Relaxed);
    let _ = OWNER.compare_exchange(0, sys::pid(), Relaxed, Relaxed);
    let high = fcntl_dupfd_cloexec(&low, FLOOR.load(Relaxed))?.into_raw_fd();
    if let Some((word, bit)) = bit(high).filter(|_| OWNER.load(Relaxed) == sys::pid()) {
        word.fetch_or(bit, Relaxed);
    }
    Ok(high as u64)
}

pub fn forget(fd: RawFd) {
    if let Some((word, bit)) = bit(fd).filter(|_| OWNER.load(Relaxed) == sys::pid()) {
        word.fetch_and(!bit, Relaxed);
    }
}

pub fn survive_fork() {
    OWNER.store(sys::pid(), Relaxed);
}
