//! Holding other threads back: out of host code for a fork, or wholly for an exit or exec.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Release, SeqCst};
use std::sync::atomic::{AtomicU8, AtomicU32};

use rustix::thread::futex;

use super::{Process, Seat, Thread};

/// Closed while a thread forks, so that the child inherits no lock that is held.
static FORK: Barrier = Barrier::new();

#[derive(Clone, Copy)]
pub(super) enum Doing {
    /// In a system call of the guest's, stopped, or not alive. Its counts are exact.
    Nothing,
    HostCode,
    CachedCode,
    WaitingForFork,
    /// Waiting in the tool's code, perhaps for a thread that has been stopped.
    Blocked,
}

/// What a thread is doing. It announces a change before it looks at a barrier, and whoever closes
/// a barrier looks at the threads afterwards, so one of the two always notices the other.
#[derive(Default)]
pub(super) struct Phase(AtomicU8);

impl Phase {
    fn is(&self, doing: Doing) -> bool {
        self.0.load(SeqCst) == doing as u8
    }

    pub fn leave_host(&self, doing: Doing) {
        self.0.store(doing as u8, Release);
    }

    pub fn enter_host(&self) {
        loop {
            self.0.store(Doing::HostCode as u8, SeqCst);
            if !FORK.is_closed() {
                return;
            }
            self.leave_host(Doing::WaitingForFork);
            FORK.wait();
        }
    }
}

pub(super) struct Barrier(AtomicU32);

impl Barrier {
    pub const fn new() -> Self {
        Self(AtomicU32::new(0))
    }

    fn is_closed(&self) -> bool {
        self.0.load(SeqCst) != 0
    }

    fn try_close(&self) -> bool {
        self.0.swap(1, SeqCst) == 0
    }

    fn open(&self) {
        self.0.store(0, SeqCst);
        futex::wake(&self.0, futex::Flags::PRIVATE, i32::MAX as u32).expect("the word is valid");
    }

    fn wait(&self) {
        // It fails only if the barrier has opened or a signal has come; the caller looks again.
        let _ = futex::wait(&self.0, futex::Flags::PRIVATE, 1, None);
    }
}

impl Process {
    /// Stops all threads but the one in `own`, unless another thread is stopping them already.
    pub fn try_stop(self: &Arc<Self>, own: Option<&Seat>) -> bool {
        self.stop.try_close().then(|| self.await_others(own)).is_some()
    }

    fn await_others(self: &Arc<Self>, own: Option<&Seat>) {
        let mut others = Seat::all_of(self);
        for round in 0u64.. {
            others.retain(|seat| {
                let is_abandoned = self.ending.is_closed() && seat.phase.is(Doing::Blocked);
                let is_own = own.is_some_and(|own| std::ptr::eq(*seat, own));
                !(is_own || is_abandoned || seat.phase.is(Doing::Nothing))
            });
            if others.is_empty() {
                break;
            }
            if round % 64 == 0 {
                let running = others.iter().filter(|seat| seat.phase.is(Doing::CachedCode));
                running.for_each(|seat| crate::linux::signal::kick(seat));
            }
            std::thread::yield_now();
            // A thread that forks waits for this one, and the others wait for the fork.
            own.inspect(|seat| seat.phase.enter_host());
        }
    }

    pub fn is_stopping(&self) -> bool {
        self.stop.is_closed()
    }

    pub fn blocking<R>(&self, own: &Seat, wait: impl FnOnce() -> R) -> R {
        own.phase.leave_host(Doing::Blocked);
        let result = wait();
        own.phase.enter_host();
        while self.ending.is_closed() {
            own.phase.leave_host(Doing::Blocked);
            self.ending.wait();
            own.phase.enter_host();
        }
        result
    }

    pub fn resume(&self) {
        if self.ending.is_closed() {
            self.ending.open();
        }
        self.stop.open();
    }
}

impl Thread {
    /// Waits here while another thread has stopped the process. The context must be exact.
    /// Returns whether it waited, in which case the context may have been changed.
    pub fn pause_if_stopped(&mut self) -> bool {
        let is_stopped = self.process.stop.is_closed();
        while self.process.stop.is_closed() {
            self.release_cache();
            self.seat.phase.leave_host(Doing::Nothing);
            self.process.stop.wait();
            self.seat.phase.enter_host();
        }
        std::hint::black_box(self);
        is_stopped
    }

    /// Runs `call`, which may block but must not allocate or take a lock.
    pub fn outside_host<T>(&mut self, call: impl FnOnce() -> T) -> T {
        self.leave_host_for_good();
        let result = call();
        self.enter_host();
        result
    }

    pub fn enter_host(&mut self) {
        self.seat.phase.enter_host();
        self.pause_if_stopped();
    }

    pub fn leave_host_for_good(&mut self) {
        self.release_cache();
        self.seat.phase.leave_host(Doing::Nothing);
    }

    /// Returns once no other thread of the process can run guest code.
    pub fn stop_others(&mut self) {
        while !self.process.stop.try_close() {
            self.pause_if_stopped();
        }
        self.process.ending.try_close();
        self.process.await_others(Some(self.seat));
    }

    /// Makes the call that replaces the program, with the others stopped. If it fails, they go on.
    pub fn attempt_exec<T>(&mut self, exec: impl FnOnce() -> T) -> T {
        self.leave_host_for_good();
        let failure = exec();
        self.seat.phase.enter_host();
        failure
    }

    /// Runs `fork` while no other thread is in host code.
    pub fn alone_in_host<T>(&mut self, fork: impl FnOnce() -> T) -> T {
        while !FORK.try_close() {
            self.seat.phase.enter_host();
        }
        for seat in Seat::all() {
            while !std::ptr::eq(seat, self.seat) && seat.phase.is(Doing::HostCode) {
                std::thread::yield_now();
            }
        }
        let result = super::locks::exclusively(fork);
        FORK.open();
        result
    }
}
