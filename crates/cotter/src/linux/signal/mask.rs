//! Keeping the real signal mask in step with the guest's.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::compiler_fence;

use super::SignalSet;
use crate::engine::Thread;
use crate::linux::sys;
use crate::linux::syscall::Unfinished;
use crate::x86::kernel_call::{self, Progress};

/// What of the guest's mask holds signals back.
pub(super) fn effective(mask: SignalSet) -> SignalSet {
    mask & !super::intercept::unblocked()
}

impl Thread {
    /// Acknowledges the signals caught so far. Returns whether one of them can be delivered.
    pub fn notice_signals(&mut self) -> bool {
        if self.local.attention.load(Relaxed) {
            self.local.attention.store(false, Relaxed);
            self.os.signals.mask_is_stale = true;
        }
        compiler_fence(SeqCst);
        let mask = self.os.signals.mask;
        self.local.caught.pending() & !effective(mask) != SignalSet::EMPTY
            || self.os.signals.passed_on.iter().any(|info| !mask.contains(info.signal))
            || self.process.exit_request.get().is_some()
            || self.must_depart()
    }

    /// Fails if a signal has come unnoticed: it must be delivered under the old mask.
    fn set_real_mask(&self, mask: SignalSet) -> Result<(), Unfinished> {
        let arguments = [libc::SIG_SETMASK as u64, sys::address_of(&mask), 0, 8, 0, 0];
        // SAFETY: the pointer is valid.
        match unsafe { kernel_call::interruptible(libc::SYS_rt_sigprocmask as u64, &arguments) }
            .progress
        {
            Progress::Finished => Ok(()),
            _ => Err(Unfinished::NotStarted),
        }
    }

    pub(in crate::linux) fn change_mask(&mut self, mask: SignalSet) -> Result<(), Unfinished> {
        let mask = mask & !SignalSet::UNBLOCKABLE;
        if mask != self.os.signals.mask || self.os.signals.mask_is_stale {
            self.set_real_mask(effective(mask) & SignalSet::ASYNCHRONOUS)?;
            (self.os.signals.mask, self.os.signals.mask_is_stale) = (mask, false);
        }
        Ok(())
    }

    /// Really blocks `set` as well, until the guest runs again.
    pub(in crate::linux) fn block_for_now(&mut self, set: SignalSet) -> Result<(), Unfinished> {
        self.os.signals.mask_is_stale = true;
        self.set_real_mask(effective(self.os.signals.mask) & SignalSet::ASYNCHRONOUS | set)
    }

    /// Hands signals back to the kernel, which must be blocking them.
    pub(super) fn requeue(&self, set: SignalSet) {
        while let Some(info) = self.local.caught.take(set) {
            sys::queue_for_self(&info);
        }
    }

    /// Checks that no signal must be delivered before a system call.
    ///
    /// A SIGSEGV or the like that was sent while the guest blocks it waits in the engine. For the
    /// length of a call it waits in the kernel, where `sigwait`, `signalfd` and `exec` look.
    pub(in crate::linux) fn prepare_for_call(&mut self) -> Result<(), Unfinished> {
        if self.notice_signals() {
            return Err(Unfinished::NotStarted);
        }
        let held = self.local.caught.pending() & effective(self.os.signals.mask);
        if held != SignalSet::EMPTY || self.os.signals.mask_is_stale {
            self.block_for_now(held)?;
            self.requeue(held);
        }
        Ok(())
    }
}
