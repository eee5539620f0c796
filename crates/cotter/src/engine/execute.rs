//! Running cached code until it stops, and acting on why it did.

use cotter_x86::Gpr::Rsp;
use cotter_x86::lower::{ExitKind, SCRATCH, START_PROBE};
use cotter_x86::marks::Borrowed;
use cotter_x86::slots::{ServiceDetails, reason};
use cotter_x86::{Service, Target};

use super::cache::Generation;
use super::dispatch::Arrival;
use super::gate::Doing;
use super::stats::Stat;
use super::{Thread, engine};
use crate::linux::direct_calls;
use crate::linux::signal::{Fault, Reminder};
use crate::x86::switch::{self, Stop};
use crate::x86::{features, flag, lookup, tool_call};

/// What is left to do once the context is exact.
pub enum Outcome {
    Continue,
    Arrived(Arrival),
    /// RIP is at the instruction, which has been counted.
    Service(Service),
}

/// An outcome, and whether a guest instruction has just finished. `None` lets the run go on.
pub(super) type Ending = Option<(Outcome, bool)>;

/// One stay in the cache.
pub(super) struct Run<'a> {
    pub generation: &'a Generation,
    /// The cache address to go on from.
    pub resume: u64,
    /// Whether the processor's trap flag is set, for the guest's sake or the engine's.
    pub stepping: bool,
    /// The guest's own trap flag.
    pub guest_traps: bool,
    /// The guest gets a trap, or GDB a stop, once one instruction has finished.
    pub owes_trap: bool,
    pub has_stepped: bool,
    /// Flags of the guest's that are off for one step.
    pub suspended_flags: u64,
    /// Stopping before the next instruction would only repeat the code that needed such a step.
    pub must_go_on: bool,
    pub fault: Option<Fault>,
    /// How many steps in a row have found no point where the guest's state is known.
    pub vain_steps: u32,
    pub reminder: Option<Reminder>,
}

impl Thread {
    pub(super) fn execute(&mut self, code: u64) -> Outcome {
        let generation = self.generation.take().expect("dispatch chose a generation");
        let traps = self.context.flags & flag::TRAP != 0;
        self.context.flags &= !flag::TRAP;
        self.local.slots.frame_home.set(tool_call::frame_home());
        self.local.slots.spills[SCRATCH as usize].set(self.context[SCRATCH]);
        let mut run = Run {
            generation: &generation,
            resume: code,
            stepping: traps || self.orders.is_stepping,
            guest_traps: traps,
            owes_trap: traps || self.orders.is_stepping,
            has_stepped: false,
            suspended_flags: 0,
            must_go_on: false,
            fault: None,
            vain_steps: 0,
            reminder: None,
        };
        let (outcome, finished) = loop {
            if self.local.returns_generation.replace(generation.number) != generation.number {
                self.local.fill_return_cache(lookup::return_miss_routine());
            }
            self.local.slots.direct_calls.set(direct_calls::list(run.stepping));
            self.seat.phase.leave_host(Doing::CachedCode);
            // SAFETY: the address is the start of a translation of the context's RIP, or where the
            // code stopped with this context. The return cache is this generation's.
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
            let ending = match stop {
                Stop::Exit(number) => self.take_exit(number, &mut run),
                Stop::Interrupted { address, trap_flag } => {
                    self.settle(address, trap_flag, &mut run)
                }
            };
            if let Some(ending) = ending {
                break ending;
            }
        };
        self.context.fit_architecture();
        self.leave_restartable_sequence();
        if run.guest_traps {
            self.context.flags |= flag::TRAP;
        }
        if finished {
            self.note_step();
        }
        let trap = (traps && finished).then(|| Fault::single_step(self.context.rip));
        if let Some(mut fault) = run.fault.or(trap) {
            fault.relocate(self.context.rip);
            self.raise(fault);
        }
        self.generation = Some(generation);
        outcome
    }

    fn take_exit(&mut self, number: u32, run: &mut Run) -> Ending {
        run.has_stepped |= self.local.caught.take_step();
        let service = match number {
            reason::LOOKUP => return self.arrive_indirectly(run),
            reason::SYSCALL => Service::Syscall,
            reason::SYSCALL_32 => Service::Syscall32,
            reason::EMULATE => Service::Emulate,
            reason::ESCAPE.. => return self.escape((number - reason::ESCAPE) as usize, run),
            reason::HOT.. => {
                let trace = number - reason::HOT;
                Stat::PathNanoseconds.time(|| engine().space().promote(run.generation, trace));
                run.resume = run.generation.contents().body(trace) + START_PROBE;
                return None;
            }
            _ => return self.take_numbered_exit(number, run),
        };
        self.context.rip = self.local.slots.service_address.get();
        Some((Outcome::Service(service), false))
    }

    fn take_numbered_exit(&mut self, number: u32, run: &mut Run) -> Ending {
        let (kind, site) = run.generation.exit(number);
        let target = match kind {
            ExitKind::Jump(target) | ExitKind::Branch(target) | ExitKind::Call(target) => target,
            ExitKind::X87 => {
                self.correct_x87_environment(run.generation, site);
                run.resume = site;
                return None;
            }
            ExitKind::Emulated => {
                self.context.rip = self.local.slots.service_address.get();
                run.resume = site;
                self.context.flags |= if run.guest_traps { flag::TRAP } else { 0 };
                let has_run = self.serve_emulated();
                run.guest_traps = self.context.flags & flag::TRAP != 0;
                run.stepping |= run.guest_traps;
                self.context.flags &= !flag::TRAP;
                return (!has_run).then_some((Outcome::Continue, false));
            }
            ExitKind::Stale | ExitKind::Abort(_) => {
                let located = run.generation.locate(site, true).expect("the exit is at a point");
                self.restore(&located.recovery);
                match kind {
                    ExitKind::Abort(restart) => self.context.rip = restart,
                    _ => engine().space().discard(run.generation, located.fragment),
                }
                return Some((Outcome::Continue, false));
            }
            ExitKind::Indirect(..) => unreachable!("an indirect branch has no stub"),
        };
        Stat::Links.add(1);
        self.complete_branch(target, Borrowed::AT_ENTRY);
        Some((Outcome::Arrived(Arrival::Direct(number)), true))
    }

    fn arrive_indirectly(&mut self, run: &mut Run) -> Ending {
        let (ExitKind::Indirect(stack_change, version), site) =
            run.generation.exit(self.local.slots.branch.get())
        else {
            unreachable!("each indirect branch notes its exit");
        };
        Stat::LookupMisses.add(1);
        let address = self.context[SCRATCH].wrapping_sub(version.tag());
        self.complete_branch(Target { address, version }, Borrowed::IN_LOOKUP);
        if features::is_canonical(address) {
            return Some((Outcome::Arrived(Arrival::Indirect), true));
        }
        // The processor blames the branch itself, which therefore did not run.
        if let Some(mut located) = run.generation.locate(site, true) {
            located.recovery.borrowed = Borrowed::default();
            self.restore(&located.recovery);
            self.context[Rsp] = self.context[Rsp].wrapping_sub(stack_change as u64);
        }
        run.fault = Some(Fault::protection());
        Some((Outcome::Continue, false))
    }

    fn complete_branch(&mut self, target: Target, borrowed: Borrowed) {
        self.take_back(borrowed);
        (self.context.rip, self.version) = (target.address, target.version);
    }

    pub(super) fn serve(&mut self, service: Service) {
        let slots = &self.local.slots;
        let (details, tally) =
            (ServiceDetails::from(slots.service_details.get()), slots.service_tally.get());
        let address = self.context.rip;
        self.version = details.version;
        if service == Service::Emulate {
            let traps = self.context.flags & flag::TRAP != 0;
            if self.serve_emulated() && traps {
                self.raise(Fault::single_step(self.context.rip));
            }
            return self.note_step();
        }
        Stat::SystemCalls.add(1);
        // A request to stop must not end up interrupting the call.
        self.pause_if_stopped();
        if self.context.rip != address
            || !self.system_call(service == Service::Syscall32, details.length.into())
        {
            self.seat.adjust(tally, -1);
            if details.is_observed && self.context.rip == address {
                self.version = self.version.resumed();
            }
        } else {
            self.note_step();
        }
    }

    /// Returns whether the instruction ran without a fault.
    fn serve_emulated(&mut self) -> bool {
        let slots = &self.local.slots;
        let result = self.emulate(ServiceDetails::from(slots.service_details.get()).length.into());
        result
            .map_err(|fault| {
                self.seat.adjust(slots.service_tally.get(), -1);
                self.raise(*fault);
            })
            .is_ok()
    }
}
