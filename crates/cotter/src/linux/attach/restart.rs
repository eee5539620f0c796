//! System calls that Cotter interrupts. They start again, unless a signal of the program's own has
//! come meanwhile that would have ended them.

use cotter_x86::Gpr::Rax;
use rustix::io::Errno;
use serde::{Deserialize, Serialize};

use crate::engine::Thread;
use crate::linux::signal::{Action, Disposition, SIGNALS, SignalSet};
use crate::linux::sys;
use crate::linux::syscall::{Outcome, Unfinished};

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Restart {
    /// The kernel's `ERESTARTSYS`: unless a handler runs that lacks `SA_RESTART`.
    IfHandlerAllows = 512,
    /// `ERESTARTNOINTR`.
    Always = 513,
    /// `ERESTARTNOHAND`.
    UnlessHandled = 514,
}

impl Restart {
    /// What RAX holds while the kernel has yet to decide.
    pub(super) fn code(self) -> u64 {
        (self as u64).wrapping_neg()
    }

    pub(super) fn from_code(rax: u64) -> Option<Self> {
        const RESTART_BLOCK: u64 = 516u64.wrapping_neg();
        let all = [Self::IfHandlerAllows, Self::Always, Self::UnlessHandled];
        let found = all.into_iter().find(|it| it.code() == rax);
        found.or((rax == RESTART_BLOCK).then_some(Self::UnlessHandled))
    }

    /// Whether a call that has failed with `EINTR` can be made again.
    pub fn suits(number: i64) -> bool {
        number >= 0 && ![libc::SYS_close, libc::SYS_rt_sigreturn].contains(&number)
    }
}

impl Thread {
    /// A handler with this action is about to run.
    pub(in crate::linux) fn end_interrupted_call(&mut self, action: &Action) {
        let ends = |(address, restart)| {
            let is_restarted = restart == Restart::Always
                || (restart == Restart::IfHandlerAllows && action.has(libc::SA_RESTART));
            address == self.context.rip && !is_restarted
        };
        if self.os.interrupted.take().is_some_and(ends) {
            self.context.rip += 2;
            self.context[Rax] = sys::encode(Errno::INTR);
        }
    }

    /// The same for a signal that waits in the kernel, for a thread that is about to go on natively.
    pub(super) fn decide_on_restart(&mut self) {
        let due = sys::pending_signals() & !self.os.signals.mask;
        let is_handled =
            |&it: &i32| self.process.actions.get(it).disposition(it) == Disposition::Handle;
        if let Some(signal) = SIGNALS.filter(|&signal| due.contains(signal)).find(is_handled) {
            self.end_interrupted_call(&self.process.actions.get(signal));
        }
    }

    /// Turns a call that nothing but a kick has interrupted into one to be made again.
    pub(in crate::linux) fn excuse_interruption(
        &mut self,
        number: i64,
        outcome: Outcome,
    ) -> Outcome {
        let restart = match outcome {
            _ if self.local.caught.pending() != SignalSet::EMPTY => return outcome,
            _ if !self.local.attention.load(std::sync::atomic::Ordering::Relaxed) => {
                return outcome;
            }
            Err(Unfinished::Rewound(_)) => Restart::IfHandlerAllows,
            Err(Unfinished::Failed(Errno::INTR)) if Restart::suits(number) => {
                Restart::UnlessHandled
            }
            _ => return outcome,
        };
        self.os.interrupted = Some((self.context.rip - 2, restart));
        Err(Unfinished::Rewound(number as u64))
    }
}
