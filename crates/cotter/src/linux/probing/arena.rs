//! Executable memory within a jump's reach of the program's code.

use std::ops::Range;
use std::sync::Mutex;

use crate::engine::lock;
use crate::linux::mapping::Mapping;

const ARENA_BYTES: u64 = 64 << 10;
/// Half of what a jump spans, so that the rest of the image is in reach too.
const REACH: u64 = 1 << 30;
const LOWEST_ADDRESS: u64 = 1 << 20;

/// Each with the address of its free part.
static ARENAS: Mutex<Vec<(Mapping, u64)>> = Mutex::new(Vec::new());

/// It starts as far below as it can, since a heap grows upwards and libraries come next to one another.
fn map_near(address: u64, size: u64) -> Option<Mapping> {
    let lowest =
        address.saturating_sub(REACH / 2).max(LOWEST_ADDRESS).next_multiple_of(ARENA_BYTES);
    let step = if lowest == LOWEST_ADDRESS { ARENA_BYTES } else { 16 * ARENA_BYTES };
    let upwards = (lowest..address + REACH / 2).step_by(step as usize);
    upwards.into_iter().find_map(|start| Mapping::executable(Some(start), size).ok())
}

/// Stores the code that `make` gives for an address, and returns that. It takes at most `limit` bytes.
pub fn place<E>(
    near: Option<u64>,
    limit: usize,
    make: impl FnOnce(u64) -> Result<Vec<u8>, E>,
) -> Option<Result<u64, E>> {
    let mut arenas = lock(&ARENAS);
    let suits = |(memory, free): &(Mapping, u64)| {
        free + limit as u64 <= memory.range().end
            && near.is_none_or(|near| free.abs_diff(near) < REACH)
    };
    if !arenas.iter().any(suits) {
        let size = (limit as u64).next_multiple_of(ARENA_BYTES);
        let memory =
            near.map_or_else(|| Mapping::executable(None, size).ok(), |near| map_near(near, size))?;
        let start = memory.start();
        arenas.push((memory, start));
    }
    let (_, free) = arenas.iter_mut().find(|it| suits(it))?;
    Some(make(*free).map(|code| {
        assert!(code.len() <= limit, "the code is larger than was said");
        // SAFETY: the room is free.
        unsafe { write(*free, &code) };
        std::mem::replace(free, (*free + code.len() as u64).next_multiple_of(16))
    }))
}

/// Stores code that can run at any address.
pub fn place_anywhere(code: Vec<u8>) -> Option<u64> {
    place(None, code.len(), |_| Ok::<_, ()>(code))?.ok()
}

/// # Safety
/// The bytes must be an arena's, and no thread may be running them.
pub unsafe fn write(address: u64, code: &[u8]) {
    // SAFETY: the caller says so.
    unsafe { (address as *mut u8).copy_from_nonoverlapping(code.as_ptr(), code.len()) };
}

pub fn ranges() -> Vec<Range<u64>> {
    lock(&ARENAS).iter().map(|it| it.0.range()).collect()
}

/// # Safety
/// No thread may come to any of the code again.
pub unsafe fn release() {
    lock(&ARENAS).clear();
}
