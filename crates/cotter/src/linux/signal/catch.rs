//! The engine's signal handler. It only takes note, and gets the thread back to the engine.
//!
//! It may run with the guest's FS base, so it touches no thread-local storage.

use std::cell::Cell;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};

use super::abi::UserContext;
use super::{Action, Fault, Reminder, SigInfo, SignalSet};
use crate::engine::Seat;
use crate::linux::sys;
use crate::x86::{Local, flag, guarded, kernel_call, switch};

/// The engine interrupts a thread with this. If it meets a real fault of this kind, that recurs.
pub const KICK: i32 = libc::SIGFPE;
const KICK_CODE: i32 = -0x636f;

pub fn kick(seat: &Seat) {
    sys::queue_for_thread(
        seat.pid.load(Acquire),
        seat.tid.load(Acquire),
        &SigInfo::new(KICK, KICK_CODE, 0),
    );
}

pub fn is_kick(info: &SigInfo) -> bool {
    (info.signal, info.code) == (KICK, KICK_CODE) || Reminder::has_sent(info)
}

/// What the handler has caught for its thread. All zeros is a valid value.
pub struct Caught {
    pending: AtomicU64,
    has_fault: AtomicBool,
    has_stepped: AtomicBool,
    fault: Cell<Fault>,
    infos: [Cell<SigInfo>; 64],
}

impl Caught {
    pub fn pending(&self) -> SignalSet {
        SignalSet(self.pending.load(Acquire))
    }

    /// Takes the signal of `set` that the kernel would deliver first.
    pub(super) fn take(&self, set: SignalSet) -> Option<SigInfo> {
        let candidates = self.pending() & set;
        let signal = (candidates & SignalSet::SYNCHRONOUS).lowest().or(candidates.lowest())?;
        let info = self.infos[signal as usize - 1].get();
        self.pending.fetch_and(!SignalSet::of(&[signal]).0, Release);
        Some(info)
    }

    pub fn take_fault(&self) -> Option<Fault> {
        self.has_fault.swap(false, Acquire).then(|| self.fault.get())
    }

    /// Whether the trap flag has fired since the last call.
    pub fn take_step(&self) -> bool {
        let has_stepped = self.has_stepped.load(Relaxed);
        self.has_stepped.store(false, Relaxed);
        has_stepped
    }

    pub fn clear(&self) {
        self.pending.store(0, Relaxed);
    }
}

pub extern "sysv64" fn catch(signal: i32, info: &SigInfo, context: &mut UserContext) {
    // A program can send itself any code, but such a signal arrives as its call returns.
    let is_fault = SignalSet::SYNCHRONOUS.contains(signal)
        && info.code > 0
        && !kernel_call::has_just_returned(context.rip);
    let local = Local::current();
    let fault = is_fault.then(|| Fault::caught(info, context));
    let was_in_cache = switch::interrupt(local, &mut context.rip, &mut context.flags);
    let caught = &local.caught;
    match fault {
        Some(_) if (signal, info.code) == (libc::SIGTRAP, libc::TRAP_TRACE) => {
            context.flags &= !flag::TRAP;
            caught.has_stepped.store(true, Relaxed);
        }
        Some(fault) if was_in_cache => {
            caught.fault.set(fault);
            caught.has_fault.store(true, Release);
        }
        Some(_) if guarded::recover(&mut context.rip) => {}
        Some(fault)
            // SAFETY: the host has just fetched an instruction there.
            if fault.is_on_operand() && unsafe { guarded::skip_access(&mut context.rip) } => {}
        Some(_) if crate::blame::tool_recovers(info, context) => {}
        Some(_) => crash(info, context.rip),
        None if is_kick(info) => {
            local.attention.store(true, Release);
            kernel_call::interrupt(&mut context.rip);
        }
        // A thread of the tool's has let a signal through. One that is sent again finds the guest.
        None if local.seat.get().is_none() => {
            context.mask = context.mask | SignalSet::of(&[signal]);
            sys::send_to_process(info);
        }
        None => {
            if !caught.pending().contains(signal) {
                caught.infos[signal as usize - 1].set(*info);
                caught.pending.fetch_or(SignalSet::of(&[signal]).0, Release);
            }
            local.attention.store(true, Release);
            // Until this one is delivered the kernel keeps the others, and so their order.
            context.mask = context.mask | SignalSet::ASYNCHRONOUS;
            kernel_call::interrupt(&mut context.rip);
        }
    }
}

fn crash(info: &SigInfo, rip: u64) {
    crate::blame::crashed(info.signal, info.address, rip);
    die_at_once(info.signal)
}

/// Ends the process by `signal`.
pub fn die_at_once(signal: i32) -> ! {
    if signal != libc::SIGKILL {
        sys::swap_action(signal, Some(&Action::default()));
    }
    sys::queue_for_self(&SigInfo::new(signal, libc::SI_TKILL, 0));
    sys::set_signal_mask(!SignalSet::of(&[signal]));
    // Only the first process of a namespace survives that, unless the processor raises the signal.
    guarded::provoke(signal);
    sys::exit_process(128 + signal as u64)
}
