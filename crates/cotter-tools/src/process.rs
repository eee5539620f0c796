//! What a tool keeps for each process, and carries over `exec`.

use std::collections::BTreeMap;
use std::process;
use std::sync::{Mutex, MutexGuard, PoisonError};

use serde::Serialize;
use serde::de::DeserializeOwned;

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

pub fn pack(value: &impl Serialize) -> Vec<u8> {
    postcard::to_stdvec(value).expect("plain data can be encoded")
}

pub fn unpack<T: DeserializeOwned>(saved: &[u8]) -> T {
    postcard::from_bytes(saved).expect("the same binary saved it")
}

/// A value for each process that uses the tool's memory. The child of a `vfork` is one.
pub struct PerProcess<T>(Mutex<Values<T>>);

struct Values<T> {
    /// The process whose memory this is.
    owner: u32,
    by_pid: BTreeMap<u32, T>,
}

impl<T> Default for PerProcess<T> {
    fn default() -> Self {
        Self(Mutex::new(Values { owner: process::id(), by_pid: BTreeMap::new() }))
    }
}

impl<T> PerProcess<T> {
    pub fn with<R>(&self, new: impl FnOnce() -> T, work: impl FnOnce(&mut T) -> R) -> R {
        work(lock(&self.0).by_pid.entry(process::id()).or_insert_with(new))
    }

    pub fn take(&self) -> Option<T> {
        lock(&self.0).by_pid.remove(&process::id())
    }

    /// Before an `exec`, takes the value that would be left behind in the parent's memory. The
    /// owner keeps its own, since the call may yet fail.
    pub fn take_if_lodger(&self) -> Option<T> {
        let is_lodger = lock(&self.0).owner != process::id();
        is_lodger.then(|| self.take())?
    }

    /// In a forked child, takes the copies of other processes' values.
    pub fn start_afresh(&self) -> impl Iterator<Item = T> + use<T> {
        let mut values = lock(&self.0);
        values.owner = process::id();
        std::mem::take(&mut values.by_pid).into_values()
    }
}
