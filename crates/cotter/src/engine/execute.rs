//! Running cached code until it stops, and getting the guest's exact state back.

use cotter_x86::Gpr::Rsp;
use cotter_x86::GprSet;
use cotter_x86::Service;
use cotter_x86::lower::{Entry, ExitKind, RETURN_ADDRESS, TARGET};
use cotter_x86::marks::Stage;
use cotter_x86::slots::reason;

use super::cache::{Generation, Located};
use super::dispatch::Arrival;
use super::gate::Doing;
use super::{Thread, engine};
use crate::linux::memory;
use crate::linux::signal::Fault;
use crate::message::fatal;
use crate::x86::switch::{self, Stop};
use crate::x86::{features, flag};

/// What is left to do once the context is exact.
pub enum Outcome {
    Continue,
    Arrived(Arrival),
    /// RIP is at the instruction, which has been counted.
    Service(Service),
}

/// One stay in the cache.
struct Run {
    /// The cache address to go on from.
    resume: u64,
    /// Whether the processor's trap flag is set, for the guest's sake or the engine's.
    stepping: bool,
    /// The guest's own trap flag.
    guest_traps: bool,
    /// The guest gets a trap once one instruction has finished.
    owes_trap: bool,
    has_stepped: bool,
    /// Flags of the guest's that are off for one step.
    suspended_flags: u64,
    /// Stopping before the next instruction would only repeat the check that needed such a step.
    must_go_on: bool,
    fault: Option<Fault>,
}

impl Thread {
    pub(super) fn execute(&mut self, code: u64) -> Outcome {
        let generation = self.generation.take().expect("dispatch chose a generation");
        let traps = self.context.flags & flag::TRAP != 0;
        self.context.flags &= !flag::TRAP;
        let mut run = Run {
            resume: code,
            stepping: traps,
            guest_traps: traps,
            owes_trap: traps,
            has_stepped: false,
            suspended_flags: 0,
            must_go_on: false,
            fault: None,
        };
        let (outcome, finished) = loop {
            self.seat.phase.leave_host(Doing::CachedCode);
            // SAFETY: the address is the start of a translation of the context's RIP, or where the
            // code stopped with this context. Dispatch made the return cache this generation's.
            let stop = unsafe {
                switch::enter(
                    self.local,
                    &mut self.context,
                    &generation.lookups,
                    run.resume,
                    run.stepping,
                )
            };
            self.seat.phase.enter_host();
            self.context.flags |= std::mem::take(&mut run.suspended_flags);
            self.correct_x87_address(&generation);
            let ended = match stop {
                Stop::Exit(number) => self.take_exit(number, &generation, &mut run),
                Stop::Interrupted { address, trap_flag } => {
                    self.settle(address, trap_flag, &generation, &mut run)
                }
            };
            if let Some(ended) = ended {
                break ended;
            }
        };
        self.generation = Some(generation);
        self.leave_restartable_sequence();
        if run.guest_traps {
            self.context.flags |= flag::TRAP;
        }
        let trap = (run.owes_trap && finished).then(|| Fault::single_step(self.context.rip));
        if let Some(fault) = run.fault.or(trap) {
            self.raise(fault);
        }
        outcome
    }

    /// Ends the run if the guest's state is known at `address`, with whether an instruction has
    /// finished. Otherwise the run goes on, a host instruction at a time, until it is.
    fn settle(
        &mut self,
        address: u64,
        trap_flag: bool,
        generation: &Generation,
        run: &mut Run,
    ) -> Option<(Outcome, bool)> {
        if trap_flag != run.stepping {
            run.guest_traps = trap_flag;
        }
        let stepped = self.local.caught.take_step();
        // A REP instruction traps after each iteration, without moving on.
        let iterated = stepped && address == run.resume;
        run.has_stepped |= stepped;
        if let Some(fault) = self.local.caught.take_fault()
            && let Some(first) = run.fault.replace(fault)
        {
            fatal!(
                "internal error: cached code at {address:#x} keeps raising signal {}",
                first.signal()
            );
        }
        let has_signal = self.notice_signals();
        (run.resume, run.stepping) = (address, true);

        let located = generation.locate(address)?;
        let stage = located.recovery.stage;
        if stage == Stage::Checking && run.fault.take_if(|it| it.is_misalignment()).is_some() {
            run.suspended_flags = flag::ALIGNMENT_CHECK;
            self.context.flags &= !flag::ALIGNMENT_CHECK;
            run.must_go_on = true;
            return None;
        }
        let finished =
            iterated || stage == Stage::Returned || (stage == Stage::Start && run.has_stepped);
        let goes_on = (run.owes_trap && !finished) || (run.must_go_on && stage != Stage::Start);
        if goes_on && !has_signal && run.fault.is_none() {
            return None;
        }
        self.restore(&located);
        if matches!(stage, Stage::Checking | Stage::Returned)
            && run.fault.take().is_some()
            && stage == Stage::Checking
        {
            engine().space().cache.discard(generation, located.fragment);
        }
        if let Some(fault) = &mut run.fault {
            fault.relocate(self.context.rip);
        }
        Some((Outcome::Continue, finished))
    }

    /// As [`Self::settle`], for code that left by itself.
    fn take_exit(
        &mut self,
        number: u32,
        generation: &Generation,
        run: &mut Run,
    ) -> Option<(Outcome, bool)> {
        self.local.caught.take_step();
        let service = match number {
            reason::JUMP_MISS => {
                return Some(self.arrive_indirectly(Entry::IndirectJump, generation, run));
            }
            reason::CALL_MISS => {
                return Some(self.arrive_indirectly(Entry::IndirectCall, generation, run));
            }
            reason::SYSCALL => Service::Syscall,
            reason::SYSCALL_32 => Service::Syscall32,
            reason::EMULATE => Service::Emulate,
            _ => return self.take_numbered_exit(number, generation, run),
        };
        self.context.rip = self.local.slots.service_address.get();
        Some((Outcome::Service(service), false))
    }

    fn take_numbered_exit(
        &mut self,
        number: u32,
        generation: &Generation,
        run: &mut Run,
    ) -> Option<(Outcome, bool)> {
        let (kind, site) = generation.exit(number);
        let point = || generation.locate(site).expect("the exit is at a point");
        let (target, entry) = match kind {
            ExitKind::Jump(target) | ExitKind::Branch(target) => (target, Entry::Jump),
            ExitKind::Call(target) => (target, Entry::Call),
            ExitKind::X87 => {
                let stored = &self.local.slots.x87_environment[3];
                let candidate = generation.with_low_half(stored.get());
                if let Some(located) = candidate.and_then(|address| generation.locate(address)) {
                    stored.set(located.address as u32);
                }
                run.resume = site;
                return None;
            }
            ExitKind::Stale | ExitKind::Abort(_) => {
                let located = point();
                self.restore(&located);
                match kind {
                    ExitKind::Abort(restart) => self.context.rip = restart,
                    _ => engine().space().cache.discard(generation, located.fragment),
                }
                return Some((Outcome::Continue, false));
            }
            ExitKind::Indirect(_) => unreachable!("an indirect branch has no stub"),
        };
        self.complete_branch(target, entry);
        if let Some(fault) = &mut run.fault {
            fault.relocate(target);
        }
        Some((Outcome::Arrived(Arrival { entry, exit: Some(number) }), true))
    }

    fn arrive_indirectly(
        &mut self,
        entry: Entry,
        generation: &Generation,
        run: &mut Run,
    ) -> (Outcome, bool) {
        let target = self.context[TARGET];
        self.complete_branch(target, entry);
        if features::is_canonical(target) {
            return (Outcome::Arrived(Arrival { entry, exit: None }), true);
        }
        // The processor blames the branch itself, which therefore did not run.
        let (ExitKind::Indirect(stack_change), site) =
            generation.exit(self.local.slots.branch.get())
        else {
            unreachable!("each indirect branch notes its exit");
        };
        self.restore(&generation.locate(site).expect("the exit is at a point"));
        self.context[Rsp] = self.context[Rsp].wrapping_sub(stack_change as u64);
        run.fault = Some(Fault::protection());
        (Outcome::Continue, false)
    }

    /// Does what the prologue of an `entry` would have.
    fn complete_branch(&mut self, target: u64, entry: Entry) {
        if entry.is_call() {
            // The call has just written there. If another thread has unmapped it since, so be it.
            let _ = memory::write(self.context[Rsp], self.context[RETURN_ADDRESS]);
        }
        self.reload(entry.spilled());
        self.context.rip = target;
    }

    fn reload(&mut self, spilled: GprSet) {
        for register in spilled.iter() {
            self.context[register] = self.local.slots.spills[register as usize].get();
        }
    }

    /// Makes the context and the counts exact for a point in a fragment.
    fn restore(&mut self, Located { address, recovery, .. }: &Located) {
        self.context.rip = match recovery.stage {
            Stage::Returned => self.context[TARGET],
            _ => *address,
        };
        if recovery.stage == Stage::FsBorrowed {
            self.context.fs_base = self.local.slots.fs_base.get();
        }
        self.reload(recovery.spilled);
        self.seat.adjust(recovery.overcounted, -1);
        recovery.finished.iter().for_each(|&tally| self.seat.adjust(tally, 1));
    }

    /// The x87 unit remembers where its last instruction was, and the guest can ask it.
    fn correct_x87_address(&mut self, generation: &Generation) {
        if let Some(address) = self.context.vectors.x87_address()
            && *address != self.checked_x87_address
        {
            *address = generation.locate(*address).map_or(*address, |located| located.address);
            self.checked_x87_address = *address;
        }
    }

    pub(super) fn serve(&mut self, service: Service) {
        let slots = &self.local.slots;
        let (length, tally) = (slots.service_length.get(), slots.service_tally.get());
        let traps = self.context.flags & flag::TRAP != 0;
        let ran = match service {
            Service::Syscall => self.system_call(length.into()),
            Service::Syscall32 => self.system_call_32(length.into()),
            Service::Emulate => match self.emulate(length as usize) {
                Ok(()) => {
                    if traps {
                        self.raise(Fault::single_step(self.context.rip));
                    }
                    true
                }
                Err(fault) => {
                    self.raise(fault);
                    false
                }
            },
        };
        if !ran {
            self.seat.adjust(tally, -1);
        }
    }
}
