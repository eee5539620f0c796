//! The engine's locks, none of which the child of a fork may find held.
//!
//! A fork waits until the program's threads are out of host code. A thread of the tool's own never is,
//! so it keeps forks off for as long as it holds a lock.

use std::cell::Cell;
use std::mem::ManuallyDrop;
use std::ops::{Deref, DerefMut};
use std::sync::{Mutex, MutexGuard, PoisonError, RwLock, RwLockReadGuard};

use crate::x86::Local;

static FORKS: RwLock<()> = RwLock::new(());

thread_local! {
    static PASSES: Cell<usize> = const { Cell::new(0) };
    /// One for all the thread's passes: a second would wait for a fork that waits for the first.
    static HOLD: Cell<Option<ManuallyDrop<RwLockReadGuard<'static, ()>>>> = const { Cell::new(None) };
}

struct Pass;

impl Pass {
    #[inline]
    fn if_needed() -> Option<Self> {
        Local::current().seat.get().is_none().then(Self::take)
    }

    #[cold]
    fn take() -> Self {
        if PASSES.replace(PASSES.get() + 1) == 0 {
            HOLD.set(Some(ManuallyDrop::new(FORKS.read().unwrap_or_else(PoisonError::into_inner))));
        }
        Self
    }
}

impl Drop for Pass {
    #[cold]
    fn drop(&mut self) {
        if PASSES.replace(PASSES.get() - 1) == 1 {
            drop(HOLD.take().map(ManuallyDrop::into_inner));
        }
    }
}

pub struct Locked<'a, T> {
    guard: MutexGuard<'a, T>,
    _pass: Option<Pass>,
}

impl<T> Deref for Locked<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.guard
    }
}

impl<T> DerefMut for Locked<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.guard
    }
}

/// The holder must not wait for a thread of the program's, which may be about to fork.
pub fn lock<T>(mutex: &Mutex<T>) -> Locked<'_, T> {
    let pass = Pass::if_needed();
    Locked { guard: lock_across_forks(mutex), _pass: pass }
}

pub fn try_lock<T>(mutex: &Mutex<T>) -> Option<Locked<'_, T>> {
    let pass = Pass::if_needed();
    Some(Locked { guard: mutex.try_lock().ok()?, _pass: pass })
}

/// For a lock that the child of a fork never takes. A panic ends the process, so poisoning has no meaning.
pub fn lock_across_forks<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Runs `fork` while no thread of the tool's holds a lock.
pub fn exclusively<T>(fork: impl FnOnce() -> T) -> T {
    let _all = FORKS.write().unwrap_or_else(PoisonError::into_inner);
    fork()
}
