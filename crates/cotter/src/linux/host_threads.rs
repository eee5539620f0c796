//! The threads that the host has started for itself.

use std::sync::Mutex;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use super::sys;
use crate::engine::lock;

/// Each with its process, since another may share this memory. Some may have ended.
static STARTED: Mutex<Vec<(u64, u64)>> = Mutex::new(Vec::new());
/// How many are yet to be listed.
static STARTING: AtomicUsize = AtomicUsize::new(0);

fn with_live<T>(work: impl FnOnce(&mut Vec<(u64, u64)>) -> T) -> T {
    let mut started = lock(&STARTED);
    started.retain(|&(pid, tid)| pid != sys::pid() || sys::thread_exists(tid));
    work(&mut started)
}

/// One is about to be made. It must then either [`check_in`], or be [called off](call_off).
pub fn announce() {
    STARTING.fetch_add(1, SeqCst);
}

pub fn call_off() {
    STARTING.fetch_sub(1, SeqCst);
}

pub fn check_in() {
    with_live(|started| started.push((sys::pid(), sys::tid())));
    call_off();
}

pub fn all() -> Vec<u32> {
    sys::await_briefly(|| STARTING.load(SeqCst) == 0);
    with_live(|started| {
        started.iter().filter(|it| it.0 == sys::pid()).map(|it| it.1 as u32).collect()
    })
}
