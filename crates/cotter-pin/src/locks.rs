//! The tool's locks, and the client lock.

use std::cell::Cell;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::{Duration, Instant};

use rustix::thread::futex::{self, Flags, Timespec};

use crate::messages::fail;

const FREE: u32 = 0;
const HELD: u32 = 1;
const CONTENDED: u32 = 2;

static CLIENT: AtomicU32 = AtomicU32::new(FREE);
thread_local!(static CLIENT_DEPTH: Cell<u32> = const { Cell::new(0) });

/// Sleeps while `word` is `value`, or less long. A fork or the program's end does not wait for it.
#[cold]
#[inline(never)]
fn wait(word: &AtomicU32, value: u32, limit: Option<Duration>) {
    cotter::stop_inlining();
    let limit = limit.and_then(|it| Timespec::try_from(it).ok());
    let _ = blocking(|| futex::wait(word, Flags::PRIVATE, value, limit.as_ref()));
}

#[cold]
#[inline(never)]
fn wake(word: &AtomicU32, count: i32) {
    cotter::stop_inlining();
    let _ = futex::wake(word, Flags::PRIVATE, count as u32);
}

pub extern "C" fn PIN_MutexTryLock(mutex: &AtomicU32) -> bool {
    mutex.compare_exchange(FREE, HELD, Acquire, Relaxed).is_ok()
}

pub extern "C" fn PIN_MutexLock(mutex: &AtomicU32) {
    if !PIN_MutexTryLock(mutex) {
        while mutex.swap(CONTENDED, Acquire) != FREE {
            wait(mutex, CONTENDED, None);
        }
    }
}

pub extern "C" fn PIN_MutexUnlock(mutex: &AtomicU32) {
    if mutex.swap(FREE, Release) == CONTENDED {
        wake(mutex, 1);
    }
}

/// A read-write mutex has these bits, and counts its readers below them.
const WRITER: u32 = 1 << 30;
const SLEEPERS: u32 = 1 << 31;

/// Sleeps if a read-write mutex has any of the bits of `obstacles`.
#[cold]
#[inline(never)]
fn wait_for_holders(mutex: &AtomicU32, obstacles: u32) {
    cotter::stop_inlining();
    let announce = |state| (state & obstacles != 0).then_some(state | SLEEPERS);
    if let Ok(state) = mutex.fetch_update(Relaxed, Relaxed, announce) {
        wait(mutex, state | SLEEPERS, None);
    }
}

pub extern "C" fn PIN_RWMutexTryReadLock(mutex: &AtomicU32) -> bool {
    mutex.fetch_update(Acquire, Relaxed, |it| (it & WRITER == 0).then(|| it + 1)).is_ok()
}

pub extern "C" fn PIN_RWMutexTryWriteLock(mutex: &AtomicU32) -> bool {
    mutex.compare_exchange(FREE, WRITER, Acquire, Relaxed).is_ok()
}

pub extern "C" fn PIN_RWMutexReadLock(mutex: &AtomicU32) {
    while !PIN_RWMutexTryReadLock(mutex) {
        wait_for_holders(mutex, WRITER);
    }
}

pub extern "C" fn PIN_RWMutexWriteLock(mutex: &AtomicU32) {
    while !PIN_RWMutexTryWriteLock(mutex) {
        wait_for_holders(mutex, !SLEEPERS);
    }
}

pub extern "C" fn PIN_RWMutexUnlock(mutex: &AtomicU32) {
    let is_shared = |state| (2..WRITER).contains(&(state & !SLEEPERS));
    let release = |state| Some(if is_shared(state) { state - 1 } else { FREE });
    if mutex
        .fetch_update(Release, Relaxed, release)
        .is_ok_and(|it| it & SLEEPERS != 0 && !is_shared(it))
    {
        wake(mutex, i32::MAX);
    }
}

pub extern "C" fn PIN_SemaphoreSet(semaphore: &AtomicU32) {
    if semaphore.swap(1, Release) == 0 {
        wake(semaphore, i32::MAX);
    }
}

pub extern "C" fn PIN_SemaphoreClear(semaphore: &AtomicU32) {
    semaphore.store(0, Release);
}

pub extern "C" fn PIN_SemaphoreIsSet(semaphore: &AtomicU32) -> bool {
    semaphore.load(Acquire) != 0
}

pub extern "C" fn PIN_SemaphoreTimedWait(semaphore: &AtomicU32, milliseconds: u32) -> bool {
    let end = (milliseconds != u32::MAX)
        .then(|| Instant::now() + Duration::from_millis(milliseconds.into()));
    while !PIN_SemaphoreIsSet(semaphore) {
        match end.map(|end| end.saturating_duration_since(Instant::now())) {
            Some(Duration::ZERO) => return false,
            left => wait(semaphore, 0, left),
        }
    }
    true
}

pub extern "C" fn PIN_LockClient() {
    if CLIENT_DEPTH.get() == 0 && !PIN_MutexTryLock(&CLIENT) {
        // The thread may hold the engine's own locks, so a fork must wait for it.
        while CLIENT.swap(CONTENDED, Acquire) != FREE {
            let _ = futex::wait(&CLIENT, Flags::PRIVATE, CONTENDED, None);
        }
    }
    CLIENT_DEPTH.set(CLIENT_DEPTH.get() + 1);
}

pub extern "C" fn PIN_UnlockClient() {
    let Some(depth) = CLIENT_DEPTH.get().checked_sub(1) else {
        fail!("PIN_UnlockClient was called without the client lock");
    };
    CLIENT_DEPTH.set(depth);
    if depth == 0 {
        PIN_MutexUnlock(&CLIENT);
    }
}

pub fn holds_client() -> bool {
    CLIENT_DEPTH.get() > 0
}

/// For a thread that will not return to the code that took the lock.
pub fn give_up_client() {
    while holds_client() {
        PIN_UnlockClient();
    }
}

/// In a new child, a thread that held the lock is gone.
pub fn survive_fork() {
    CLIENT.store(holds_client().into(), Relaxed);
}

/// Within a callback, the thread may hold locks of the engine's that a fork or the end needs.
pub fn blocking<R>(wait: impl FnOnce() -> R) -> R {
    if holds_client() { wait() } else { cotter::blocking(wait) }
}
