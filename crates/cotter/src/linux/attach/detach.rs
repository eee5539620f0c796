//! Letting a process go on natively.
//!
//! What the engine stands in for belongs to the whole process, so all threads first come to rest.
//! A thread of the host's, the *conductor*, then takes them through the stages.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Relaxed, SeqCst};
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::Duration;

use super::landing::Landing;
use super::{is_visit, probed, visit};
use crate::Exit;
use crate::engine::{Process, Seat, Thread, as_tool, engine, lock, lock_across_forks};
use crate::linux::descriptors::Role;
use crate::linux::signal::{SignalSet, kick};
use crate::linux::{host_threads, libc_gate, loader, probing, sys};
use crate::message::notice;
use crate::x86::Local;

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Stage {
    /// The threads come to rest.
    #[default]
    Gathering,
    /// Each ends for the tool.
    Ending,
    Leaving,
    Complete,
}

#[derive(Default)]
pub struct Departure {
    is_requested: AtomicBool,
    /// Its one thread does all by itself.
    is_unconducted: AtomicBool,
    /// The stage, and how many threads are through with it.
    progress: Mutex<(Stage, usize)>,
    changed: Condvar,
}

impl Departure {
    #[inline]
    pub fn is_requested(&self) -> bool {
        self.is_requested.load(SeqCst)
    }

    pub(super) fn await_completion(&self) {
        self.wait_until(|stage, _| stage == Stage::Complete || !self.is_requested());
    }

    pub fn is_complete(&self) -> bool {
        lock_across_forks(&self.progress).0 == Stage::Complete
    }

    pub(super) fn reset(&self) {
        *lock_across_forks(&self.progress) = Default::default();
        self.is_requested.store(false, SeqCst);
    }

    /// For the child of a fork, which nobody has asked to observe.
    pub fn request_alone(&self) {
        self.is_unconducted.store(true, Relaxed);
        self.is_requested.store(true, SeqCst);
    }

    /// The request cannot be met.
    pub(super) fn call_off(&self) {
        self.is_requested.store(false, SeqCst);
    }

    /// Waits until all threads are through with the stage.
    pub(super) fn await_all(&self, process: &Process) {
        self.wait_until(|_, done| done == process.live_threads.load(Acquire));
    }

    pub(super) fn begin(&self, stage: Stage) {
        *lock_across_forks(&self.progress) = (stage, 0);
        self.changed.notify_all();
    }

    /// Threads may end instead of answering, so it also looks from time to time.
    fn wait_until(&self, is_done: impl Fn(Stage, usize) -> bool) {
        let mut progress = lock_across_forks(&self.progress);
        while !is_done(progress.0, progress.1) {
            let waited = self.changed.wait_timeout(progress, Duration::from_millis(5));
            progress = waited.unwrap_or_else(PoisonError::into_inner).0;
        }
    }

    pub(super) fn finish_stage_and_await(&self, next: Stage) {
        lock_across_forks(&self.progress).1 += 1;
        self.changed.notify_all();
        self.wait_until(|stage, _| stage >= next);
    }
}

/// Returns whether the caller is the first to ask, and so must see to a conductor.
fn claim(process: &Process) -> bool {
    !process.departure.is_requested.swap(true, SeqCst)
}

/// Starts to detach.
pub fn request() {
    let Some(process) = Seat::current_process().filter(|it| !it.is_lodger) else { return };
    if crate::x86::is_32_bit() {
        return notice!("cannot detach from a 32-bit program");
    } else if !is_visit() && !loader::can_move_break() {
        return notice!(
            "cannot detach: the heap is handed over with PR_SET_MM_MAP, which this kernel lacks"
        );
    } else if !claim(&process) {
        return;
    }
    Local::current().attention.store(true, SeqCst);
    std::thread::spawn(move || {
        conduct(&process);
        // With no thread of its own left, the tool cannot attach again.
        if is_visit() && process.departure.is_complete() && host_threads::all().len() == 1 {
            visit::end(&process);
        }
    });
}

/// Detaches, unless that has happened, and returns when it is complete.
pub(super) fn conclude(process: &Arc<Process>) {
    match claim(process) {
        true => conduct(process),
        false => process.departure.await_completion(),
    }
}

fn conduct(process: &Arc<Process>) {
    if probing::is_on() {
        return probed::detach(process);
    }
    let departure = &process.departure;
    crate::debugger::end(Exit::Detach);
    let await_all = || departure.await_all(process);
    let occupied = Seat::all_of(process).into_iter().filter(|seat| !seat.vacant.load(Acquire));
    occupied.for_each(kick);
    await_all();
    process.enter_callers_folder();
    as_tool(|| engine().tool.about_to_exit(Exit::Detach));
    departure.begin(Stage::Ending);
    await_all();
    process.close_program(Exit::Detach);
    process.report(Exit::Detach);
    give_back(process);
    let landing = Landing::prepare(process.live_threads.load(Acquire));
    departure.begin(Stage::Leaving);
    landing.await_all();
    engine().space().release_cache();
    departure.begin(Stage::Complete);
}

/// Makes real what the engine has been standing in for.
pub(super) fn give_back(process: &Process) {
    process.actions.give_back();
    process.descriptors.set_inheritable(false);
    lock(&process.limits).impose();
    let mut space = engine().space();
    if !std::mem::replace(&mut space.has_real_heap, true) {
        libc_gate::give_up_break();
        loader::move_break(space.heap.clone());
    }
}

impl Process {
    /// Relative paths are the visitor's. The calling thread must not run the program again.
    pub fn enter_callers_folder(&self) {
        if let Some(folder) = self.descriptors.number(Role::Folder) {
            // SAFETY: they change only this thread's folder.
            let _ = unsafe {
                sys::call(libc::SYS_unshare, &[libc::CLONE_FS as u64])
                    .and_then(|_| sys::call(libc::SYS_fchdir, &[folder as u64]))
            };
        }
    }
}

impl Thread {
    /// Within a call that the tool has made, the thread has frames of the host's to return to.
    #[inline]
    pub fn must_depart(&self) -> bool {
        self.process.departure.is_requested() && self.nesting == 0
    }

    /// The guest's state is exact, and it has no signal to be delivered.
    pub(in crate::linux) fn depart(&mut self) -> ! {
        let process = Arc::clone(&self.process);
        let departure = &process.departure;
        sys::set_signal_mask(SignalSet::ASYNCHRONOUS);
        if departure.is_unconducted.load(Relaxed) {
            self.end_program(Exit::Detach);
            give_back(&process);
            visit::close_descriptors(&process.descriptors);
            Landing::prepare(1);
        } else {
            self.outside_host(|| departure.finish_stage_and_await(Stage::Ending));
            self.end_for_tool(Exit::Detach);
            // A kick that is still on its way comes as the first of these returns.
            sys::set_signal_mask(SignalSet::ASYNCHRONOUS);
            sys::block_all_signals();
            self.outside_host(|| departure.finish_stage_and_await(Stage::Leaving));
        }
        drop(process);
        self.go_native()
    }

    /// The process has all that the engine stood in for, and there is a landing for this thread.
    pub(super) fn go_native(&mut self) -> ! {
        sys::block_all_signals();
        self.hand_back_signals();
        self.abort_restartable_sequence();
        self.decide_on_restart();
        lock(&self.process.vacancies).add(self.seat);
        self.land()
    }
}
