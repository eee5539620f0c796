//! What is left of Pin's interface to its code cache.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use cotter::Options;

use crate::threads::has_program_started;

static LIMIT: AtomicUsize = AtomicUsize::new(Options::DEFAULT_CACHE_SIZE);

pub fn limit() -> usize {
    LIMIT.load(Relaxed)
}

/// Zero asks for no limit in particular.
pub fn set_limit(size: usize) {
    let (lowest, highest) = Options::CACHE_SIZES.into_inner();
    let size = if size == 0 { Options::DEFAULT_CACHE_SIZE } else { size.clamp(lowest, highest) };
    LIMIT.store(size, Relaxed);
}

fn saturated(size: usize) -> u32 {
    size.try_into().unwrap_or(u32::MAX)
}

pub extern "C" fn CODECACHE_ChangeCacheLimit(size: usize) -> bool {
    (!has_program_started()).then(|| set_limit(size)).is_some()
}

pub extern "C" fn CODECACHE_CacheSizeLimit() -> u32 {
    saturated(limit())
}

pub extern "C" fn CODECACHE_CodeMemReserved() -> u32 {
    saturated(cotter::cache_memory())
}

/// The cache takes memory a piece at a time, and the limit applies to whole pieces.
pub extern "C" fn CODECACHE_CodeMemUsed() -> u32 {
    CODECACHE_CodeMemReserved()
}
