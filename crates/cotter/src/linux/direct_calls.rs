//! The system calls that cached code may make itself.
//!
//! They never block, and touch nothing that the engine keeps track of. One is listed once it has been
//! made the long way, and the tool has not looked at it.

use std::any::TypeId;
use std::sync::Mutex;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU8};

use libc::*;

use super::sys::address_of;
use crate::engine::{engine, lock};

/// A byte for each value of AX.
type List = [AtomicU8; 1 << 16];

static LISTED: List = [const { AtomicU8::new(0) }; _];
static NONE: List = [const { AtomicU8::new(0) }; _];
/// Whether the guest has restricted its calls, which only the engine can enforce.
static IS_CLOSED: Mutex<bool> = Mutex::new(false);
/// Whether the tool ignores the start of a call, and its end.
static IGNORED: [AtomicBool; 2] = [const { AtomicBool::new(false) }; _];

#[rustfmt::skip]
const HARMLESS: [i64; 21] = [
    SYS_getpid, SYS_gettid, SYS_getppid, SYS_getpgrp, SYS_getuid, SYS_geteuid, SYS_getgid,
    SYS_getegid, SYS_getresuid, SYS_getresgid, SYS_clock_gettime, SYS_clock_getres,
    SYS_gettimeofday, SYS_time, SYS_times, SYS_getrusage, SYS_getcpu, SYS_sched_yield,
    SYS_sched_getaffinity, SYS_uname, SYS_umask,
];

/// The address of the list. While the engine steps through cached code, a call would see its trap flag.
pub fn list(is_stepping: bool) -> u64 {
    address_of(if is_stepping { &NONE } else { &LISTED })
}

/// The default of one of `tool`'s two events has been called.
pub fn note_ignored(tool: TypeId, is_exit: bool) {
    let ignored = &IGNORED[usize::from(is_exit)];
    if !ignored.load(Relaxed) && tool == engine().tool.tool_type() {
        ignored.store(true, Relaxed);
    }
}

pub fn consider(number: i64) {
    if HARMLESS.contains(&number)
        && LISTED[number as usize].load(Relaxed) == 0
        && IGNORED.iter().all(|ignored| ignored.load(Relaxed))
    {
        let is_closed = lock(&IS_CLOSED);
        LISTED[number as usize].store((!*is_closed).into(), Relaxed);
    }
}

/// From now on, the engine sees every call.
pub fn close() {
    let mut is_closed = lock(&IS_CLOSED);
    *is_closed = true;
    HARMLESS.iter().for_each(|&number| LISTED[number as usize].store(0, Relaxed));
}
