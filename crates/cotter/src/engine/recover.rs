//! Getting the guest's exact state back when a signal has stopped cached code.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};

use cotter_x86::Gpr::Rsp;
use cotter_x86::analysis::{Place, Update};
use cotter_x86::lower::SCRATCH;
use cotter_x86::marks::{Borrowed, Observed, Recovery, Stage};

use super::cache::Generation;
use super::execute::{Ending, Outcome, Run};
use super::{Thread, engine};
use crate::linux::signal::Reminder;
use crate::message::fatal;
use crate::x86::{flag, guarded};

/// How many steps to take before a routine is let run for a while.
const PATIENCE: u32 = 400;

impl Thread {
    /// Ends the run if the guest's state is known at `address`. Otherwise the run goes on, a host
    /// instruction at a time, until it is.
    pub(super) fn settle(&mut self, address: u64, trap_flag: bool, run: &mut Run) -> Ending {
        if trap_flag != run.stepping {
            run.guest_traps = trap_flag;
        }
        let stepped = self.local.caught.take_step();
        // A REP instruction traps after each iteration, without moving on.
        let iterated = stepped && address == run.resume;
        run.has_stepped |= stepped;
        let has_signal = self.notice_signals();
        (run.resume, run.stepping) = (address, true);

        let fault = self.local.caught.take_fault();
        let is_here = fault.is_some_and(|fault| fault.is_restartable());
        let located = run.generation.locate(address, is_here);
        let stage = located.as_ref().map(|it| it.recovery.stage);
        match fault {
            Some(fault)
                if fault.is_misalignment() && matches!(stage, None | Some(Stage::Checking)) =>
            {
                // The guest has turned alignment checks on, but this access is not its own.
                (run.suspended_flags, run.must_go_on) = (flag::ALIGNMENT_CHECK, true);
                self.context.flags &= !flag::ALIGNMENT_CHECK;
                return None;
            }
            Some(fault)
                if located.is_none()
                    && let Some((site, function)) = run.generation.inlined_at(address) =>
            {
                // SAFETY: the address is in the cache.
                if fault.is_on_operand() && unsafe { guarded::skip_access(&mut run.resume) } {
                    return None;
                }
                self.context.rip = site;
                crate::blame::inlined_routine_crashed(&fault, function);
            }
            Some(fault) if run.fault.replace(fault).is_some() => {
                fatal!(
                    "internal error: cached code at {address:#x} keeps raising signal {}",
                    fault.signal()
                );
            }
            _ => {}
        }

        run.vain_steps = if located.is_none() { run.vain_steps + 1 } else { 0 };
        if run.vain_steps >= PATIENCE
            && !run.guest_traps
            && !run.owes_trap
            && run.suspended_flags == 0
        {
            // An inlined routine is in a long loop, which stepping would slow a thousandfold.
            (run.vain_steps, run.reminder) = (0, Reminder::set());
            run.stepping = run.reminder.is_none();
        }
        let (located, stage) = located.zip(stage)?;
        let finished =
            iterated || stage == Stage::Returned || (stage == Stage::Start && run.has_stepped);
        let observed =
            if stage == Stage::Returned { Observed::No } else { located.recovery.observed };
        let goes_on = (run.owes_trap && !finished) || (run.must_go_on && stage != Stage::Start);
        if run.fault.is_none() && (observed == Observed::Yes || (goes_on && !has_signal)) {
            return None;
        }
        super::stats::Stat::Interruptions.add(1);
        self.restore(&located.recovery);
        if observed == Observed::Resumable && run.fault.is_none() {
            self.version = self.version.resumed();
        }
        let is_spurious = matches!(stage, Stage::Checking | Stage::Returned) && is_here;
        if run.fault.take_if(|_| is_spurious).is_some() && stage == Stage::Checking {
            engine().space().discard(run.generation, located.fragment);
        }
        Some((Outcome::Continue, finished))
    }

    pub(super) fn take_back(&mut self, borrowed: Borrowed) {
        let slots = &self.local.slots;
        for register in borrowed.registers.iter() {
            self.context[register] = slots.spills[register as usize].get();
        }
        if borrowed.stack_words != 0 {
            let lag = 4 * i32::from(borrowed.stack_words);
            self.context[Rsp] = (self.context[Rsp] as u32).wrapping_add_signed(lag).into();
        }
        if borrowed.flags {
            self.context.flags = slots.saved_flags(self.context.flags);
        }
    }

    /// Makes the context, the counts and the tool's memory exact for a point in a fragment.
    pub(super) fn restore(&mut self, recovery: &Recovery) {
        (self.context.rip, self.version) = match recovery.stage {
            Stage::Returned => (self.context[SCRATCH], Default::default()),
            _ => (recovery.instruction.address, recovery.instruction.version),
        };
        if recovery.stage == Stage::FsBorrowed {
            self.context.fs_base = self.local.slots.fs_base.get();
        }
        self.take_back(recovery.borrowed);
        self.seat.adjust(recovery.overcounted, -1);
        recovery.finished.iter().for_each(|&tally| self.seat.adjust(tally, 1));
        recovery.owed.iter().for_each(|update| self.apply(update));
    }

    fn apply(&self, update: &Update) {
        let address = match update.place {
            Place::Host(address) => address,
            Place::Slot(offset) => self.local.slots.this.get() + offset as u64,
        };
        // SAFETY: the tool's routine makes this very addition. x86 allows it at any alignment.
        unsafe {
            match update.is_wide {
                true => {
                    _ = (*(address as *const AtomicU64)).fetch_add(update.amount as u64, Relaxed)
                }
                false => {
                    _ = (*(address as *const AtomicU32)).fetch_add(update.amount as u32, Relaxed)
                }
            }
        }
    }

    /// The x87 unit remembers where its last instruction was, and the guest can ask it.
    pub(super) fn correct_x87_address(&mut self, generation: &Generation) {
        if let Some(address) = self.context.vectors.x87_address()
            && *address != self.checked_x87_address
        {
            *address = generation
                .locate(*address, true)
                .map_or(*address, |it| it.recovery.instruction.address);
            self.checked_x87_address = *address;
        }
    }

    pub(super) fn correct_x87_environment(&self, generation: &Generation, site: u64) {
        let stored = &self.local.slots.x87_environment[3];
        if let Some(located) =
            generation.with_low_half(stored.get(), site).and_then(|at| generation.locate(at, true))
        {
            stored.set(located.recovery.instruction.address as u32);
        }
    }
}
