//! Deciding what a signal does to the guest, whose state is exact by now.

use super::actions::Disposition;
use super::mask::effective;
use super::{Action, Fault, SigInfo, SignalSet};
use crate::engine::Thread;
use crate::linux::{memory, sys};
use crate::message::notice;
use crate::x86::flag;
use crate::{ContextChange, Delivery, Exit, Signal};

impl Thread {
    /// Makes `fault` the next thing that happens to the guest.
    pub fn raise(&mut self, fault: Fault) {
        self.os.signals.fault = Some(fault);
    }

    /// Makes the thread end before it runs any more of the guest.
    pub fn end_soon(&mut self, status: u8) {
        (self.os.signals.ending, self.os.signals.mask_is_stale) = (Some(status), true);
    }

    /// Makes a signal due that the tool and GDB are not to be asked about.
    pub fn pass_on(&mut self, info: SigInfo) {
        self.os.signals.passed_on.push(info);
    }

    /// Gives the kernel the signals that the engine is holding. All must be blocked.
    pub(in crate::linux) fn hand_back_signals(&mut self) {
        self.os.signals.passed_on.drain(..).for_each(|info| sys::queue_for_self(&info));
        self.requeue(SignalSet::ALL);
    }

    fn requeue_for_others(&self) {
        while let Some(info) = self.local.caught.take(SignalSet::ASYNCHRONOUS) {
            sys::send_to_process(&info);
        }
    }

    /// Acts on all signals that are due. Returns whether there were any.
    pub fn deliver_signals(&mut self) -> bool {
        let signals = &self.os.signals;
        if signals.fault.is_none()
            && !signals.mask_is_stale
            && !self.notice_signals()
            && !self.os.signals.mask_is_stale
        {
            return false;
        }
        let mut any = false;
        loop {
            self.notice_signals();
            let blocked = self.os.signals.waiting_mask.unwrap_or(self.os.signals.mask);
            let passed_on = &mut self.os.signals.passed_on;
            if let Some(&status) = self.process.exit_request.get() {
                self.exit_now(status);
            } else if let Some(status) = self.os.signals.ending {
                sys::set_signal_mask(SignalSet::ASYNCHRONOUS);
                self.requeue_for_others();
                self.end_thread(Exit::Status(status), status.into());
            } else if let Some(fault) = self.os.signals.fault.take() {
                if self.offer(&fault.info, fault.is_from_processor) {
                    self.deliver_fault(&fault);
                }
            } else if let Some(index) =
                passed_on.iter().position(|info| !blocked.contains(info.signal))
            {
                let info = passed_on.remove(index);
                self.deliver(&info);
            } else if let Some(info) = self.local.caught.take(!effective(blocked)) {
                match self.offer(&info, false) {
                    true if blocked.contains(info.signal) => self.os.signals.passed_on.push(info),
                    true => self.deliver(&info),
                    false => {}
                }
            } else {
                self.os.signals.waiting_mask = None;
                if self.must_depart() {
                    self.depart();
                }
                // A handler's mask may have come to block one that was caught with it.
                self.requeue(effective(self.os.signals.mask) & SignalSet::ASYNCHRONOUS);
                if !self.notice_signals() && self.change_mask(self.os.signals.mask).is_ok() {
                    return any;
                }
                continue;
            }
            any = true;
        }
    }

    /// Returns whether the tool lets the guest have the signal.
    fn offer(&mut self, info: &SigInfo, is_fault: bool) -> bool {
        let has_handler =
            self.process.actions.get(info.signal).disposition(info.signal) == Disposition::Handle;
        let (signal, rip) = (Signal::new(*info, is_fault, has_handler), self.context.rip);
        let delivery = self.tell_tool(|tool, thread| tool.signal(thread, &signal));
        if self.context.rip != rip {
            self.version = Default::default();
        }
        delivery == Delivery::Deliver && self.offer_to_debugger(info.signal)
    }

    fn deliver(&mut self, info: &SigInfo) {
        let action = self.process.actions.get(info.signal);
        match action.disposition(info.signal) {
            Disposition::Handle => self.start_handler(info, action, 0),
            // The first process of a namespace gets only the signals that it handles.
            Disposition::Terminate if sys::pid() == 1 => {}
            Disposition::Terminate => self.die(info.signal),
            Disposition::LeaveToKernel if action.stops(info.signal) => {
                sys::queue_for_self(&SigInfo::new(libc::SIGSTOP, libc::SI_TKILL, 0));
            }
            Disposition::LeaveToKernel => {}
        }
    }

    fn deliver_fault(&mut self, fault: &Fault) {
        let (signal, signals) = (fault.signal(), &mut self.os.signals);
        signals.last_trap = fault.trap_after(signals.last_trap);
        let action = self.process.actions.get(signal);
        if action.disposition(signal) == Disposition::Handle && !signals.mask.contains(signal) {
            let extra_flags = if fault.is_restartable() { flag::RESUME } else { 0 };
            return self.start_handler(&fault.info, action, extra_flags);
        }
        if fault.is_undecodable {
            let address = self.context.rip;
            let bytes = (address..address + 8).map_while(|at| memory::read::<u8>(at).ok());
            let bytes: Vec<_> = bytes.map(|byte| format!("{byte:02x}")).collect();
            notice!(
                "the bytes at {address:#x} are no instruction that Cotter knows: {}",
                bytes.join(" ")
            );
        }
        self.die(signal)
    }

    fn start_handler(&mut self, info: &SigInfo, action: Action, extra_flags: u64) {
        let signal = info.signal;
        if action.has(libc::SA_RESETHAND) {
            self.process
                .actions
                .replace(signal, Action { handler: libc::SIG_DFL as u64, ..action });
        }
        self.abort_restartable_sequence();
        self.end_interrupted_call(&action);
        self.note_interruption();
        let from = self.context.clone();
        if self.push_frame(info, &action, extra_flags).is_none() {
            if signal != libc::SIGSEGV {
                self.raise(Fault::bad_frame());
            } else if self.offer(&Fault::bad_frame().info, false) {
                // The kernel sends this second one too, but lets no handler have it.
                self.die(signal);
            }
            return;
        }
        let own =
            if action.has(libc::SA_NODEFER) { SignalSet::EMPTY } else { SignalSet::of(&[signal]) };
        let signals = &mut self.os.signals;
        signals.mask = signals.waiting_mask.take().unwrap_or(signals.mask) | action.mask | own;
        signals.mask_is_stale = true;
        self.tell_tool(|tool, thread| {
            tool.context_changed(thread, &from, ContextChange::Signal(signal))
        });
        self.os.signals.alternate_stack.handler_started();
    }

    pub fn alternate_stack(&self) -> std::ops::Range<u64> {
        let stack = self.os.signals.alternate_stack.saved();
        stack.start..stack.start.saturating_add(stack.size)
    }

    /// Reports, and ends the process by `signal`.
    pub(in crate::linux) fn die(&mut self, signal: i32) -> ! {
        let from = self.context.clone();
        self.tell_tool(|tool, thread| {
            tool.context_changed(thread, &from, ContextChange::FatalSignal(signal))
        });
        self.wind_up(Exit::Signal(signal));
        super::die_at_once(signal)
    }
}
