//! The guest's signal actions, and the real ones that stand for them.

use std::sync::Mutex;

use libc::*;

use super::abi::SIGNALS;
use super::{Action, SignalSet};
use crate::engine::lock;
use crate::linux::sys;
use crate::x86::kernel_call;

pub const SA_RESTORER: u64 = 0x0400_0000;
const SA_EXPOSE_TAGBITS: u64 = 0x800;
/// These steer the kernel before any handler runs, so the real action has them too.
const KERNEL_FLAGS: u64 = (SA_NOCLDSTOP | SA_NOCLDWAIT | SA_RESTART) as u64;
const KNOWN_FLAGS: u64 = KERNEL_FLAGS
    | (SA_SIGINFO | SA_ONSTACK | SA_NODEFER | SA_RESETHAND) as u32 as u64
    | SA_RESTORER
    | SA_EXPOSE_TAGBITS;
/// By default these are ignored, or stop the process.
const HARMLESS: SignalSet =
    SignalSet::of(&[SIGCHLD, SIGCONT, SIGURG, SIGWINCH, SIGTSTP, SIGTTIN, SIGTTOU]);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Disposition {
    Handle,
    Terminate,
    /// Ignoring or stopping, which needs nothing of the engine.
    LeaveToKernel,
}

impl Action {
    pub fn has(&self, flag: i32) -> bool {
        self.flags & u64::from(flag as u32) != 0
    }

    pub fn disposition(&self, signal: i32) -> Disposition {
        match self.handler as sighandler_t {
            SIG_DFL if !HARMLESS.contains(signal) => Disposition::Terminate,
            SIG_DFL | SIG_IGN => Disposition::LeaveToKernel,
            _ => Disposition::Handle,
        }
    }

    /// Whether it stops the process.
    pub fn stops(&self, signal: i32) -> bool {
        self.handler == SIG_DFL as u64 && [SIGTSTP, SIGTTIN, SIGTTOU].contains(&signal)
    }

    /// What is left of it after `exec`.
    fn inherited(&self) -> Self {
        let handler = if self.handler == SIG_IGN as u64 { self.handler } else { SIG_DFL as u64 };
        Self { handler, ..Self::default() }
    }

    fn is_caught(&self, signal: i32) -> bool {
        self.disposition(signal) != Disposition::LeaveToKernel || always_caught().contains(signal)
    }

    /// The action to give the kernel. A fatal signal is caught too, so that the tool can report.
    fn real(&self, signal: i32) -> Self {
        let restart = match self.disposition(signal) {
            _ if !self.is_caught(signal) => return *self,
            Disposition::Handle => 0,
            _ => SA_RESTART,
        };
        Self {
            handler: kernel_call::signal_entry as *const () as u64,
            flags: self.flags & KERNEL_FLAGS
                | (restart | SA_SIGINFO | SA_ONSTACK) as u64
                | SA_RESTORER,
            restorer: kernel_call::signal_return as *const () as u64,
            mask: SignalSet::ALL,
        }
    }
}

fn always_caught() -> SignalSet {
    SignalSet::SYNCHRONOUS | super::intercept::intercepted()
}

fn catchable() -> impl Iterator<Item = i32> {
    SIGNALS.filter(|&signal| !SignalSet::UNBLOCKABLE.contains(signal))
}

pub struct Actions(Mutex<[Action; 64]>);

impl Default for Actions {
    fn default() -> Self {
        Self(Mutex::new([Action::default(); 64]))
    }
}

impl Actions {
    /// Takes the real actions for those of a program that is running, and replaces them.
    pub fn adopt(&self) {
        for signal in catchable() {
            let action = sys::swap_action(signal, None);
            lock(&self.0)[signal as usize - 1] = action;
            if action.is_caught(signal) {
                sys::swap_action(signal, Some(&action.real(signal)));
            }
        }
    }

    /// Makes the guest's actions the real ones.
    pub fn give_back(&self) {
        for signal in catchable().filter(|&signal| self.get(signal).is_caught(signal)) {
            sys::swap_action(signal, Some(&self.get(signal)));
        }
    }

    /// Starts from the real actions, and replaces them. Signals must be blocked.
    pub fn take_over() -> Self {
        let mut actions = [Action::default(); 64];
        for signal in catchable() {
            // Setting an action that ignores a signal would discard it, if it is pending.
            let is_harmless = HARMLESS.contains(signal);
            let usual = (!is_harmless).then(|| Action::default().real(signal));
            let action = sys::swap_action(signal, usual.as_ref()).inherited();
            if (action.handler == SIG_IGN as u64 && !is_harmless)
                || (is_harmless && always_caught().contains(signal))
            {
                sys::swap_action(signal, Some(&action.real(signal)));
            }
            actions[signal as usize - 1] = action;
        }
        Self(Mutex::new(actions))
    }

    pub fn duplicate(&self) -> Self {
        Self(Mutex::new(*lock(&self.0)))
    }

    pub fn get(&self, signal: i32) -> Action {
        lock(&self.0)[signal as usize - 1]
    }

    /// Returns the old action.
    pub fn replace(&self, signal: i32, action: Action) -> Action {
        let action = Action {
            flags: action.flags & KNOWN_FLAGS,
            mask: action.mask & !SignalSet::UNBLOCKABLE,
            ..action
        };
        let mut actions = lock(&self.0);
        sys::swap_action(signal, Some(&action.real(signal)));
        if action.handler == SIG_IGN as u64 && SignalSet::SYNCHRONOUS.contains(signal) {
            // The kernel would do this, but it still sees the engine's handler.
            sys::discard_pending(signal);
        }
        std::mem::replace(&mut actions[signal as usize - 1], action)
    }

    /// For `CLONE_CLEAR_SIGHAND`, which has cleared the engine's handler as well.
    pub fn clear_handlers(&self) {
        for signal in catchable() {
            self.replace(signal, self.get(signal).inherited());
        }
    }

    /// Makes the kernel ignore, or no longer ignore, what the guest ignores and the engine catches. An `exec`
    /// then passes that on.
    pub fn expose_ignored_faults(&self, exposed: bool) {
        for signal in SIGNALS.filter(|&signal| always_caught().contains(signal)) {
            let action = self.get(signal);
            if action.handler == SIG_IGN as u64 {
                sys::swap_action(signal, Some(&if exposed { action } else { action.real(signal) }));
            }
        }
    }
}
