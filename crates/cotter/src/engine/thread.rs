//! A guest thread, and the loop that it runs.

use std::sync::Arc;

use cotter_x86::Gpr::Rsp;
use cotter_x86::Version;

use super::cache::Generation;
use super::dispatch::Recent;
use super::execute::Outcome;
use super::{Process, Seat};
use crate::debugger::Orders;
use crate::linux::ThreadState;
use crate::linux::memory;
use crate::linux::signal::Fault;
use crate::x86::{Local, Redirection, Registers, architecture, is_32_bit};

/// Handlers nest no deeper than this in practice. Those that never return leave entries behind.
const REMEMBERED_INTERRUPTIONS: usize = 32;

/// The context comes first, so that a routine's pointer to it is one to the thread.
#[repr(C)]
pub struct Thread {
    pub context: Registers,
    pub seat: &'static Seat,
    pub local: &'static Local,
    pub process: Arc<Process>,
    pub os: ThreadState,
    pub orders: Orders,
    /// Which translation of RIP runs next.
    pub version: Version,
    /// The tool has sent the thread elsewhere, so the rest of the trace must not run.
    pub is_diverted: bool,
    pub redirection: Redirection,
    /// How many calls of the guest's functions the tool is in the middle of.
    pub nesting: usize,
    /// RIP, RSP and the version, for each signal that came in another version than the first.
    interruptions: Vec<(u64, u64, Version)>,
    /// Keeps the code that the thread runs, or has just left, from being freed.
    pub(super) generation: Option<Arc<Generation>>,
    pub(super) recent: Recent,
    /// The last x87 instruction's address, if it is known not to be in the cache.
    pub(super) checked_x87_address: u64,
}

/// What a function that the tool has called returns to. No guest code is there.
fn return_to_tool() -> u64 {
    if is_32_bit() { u32::MAX.into() } else { return_to_tool as *const () as u64 }
}

impl Thread {
    /// Prepares a thread in a seat that has just been taken.
    pub fn create(
        seat: &'static Seat,
        process: Arc<Process>,
        context: Registers,
        os: ThreadState,
    ) -> &'static mut Self {
        seat.occupy(|local| Self {
            context,
            seat,
            local,
            process,
            os,
            orders: Orders::default(),
            version: Version::default(),
            is_diverted: false,
            redirection: Redirection::default(),
            nesting: 0,
            interruptions: Vec::new(),
            generation: None,
            recent: Recent::default(),
            checked_x87_address: 0,
        })
    }

    pub fn release_cache(&mut self) {
        self.generation = None;
    }

    pub fn run(&mut self) -> ! {
        self.run_until(|_| false);
        unreachable!("a thread ends in a system call");
    }

    fn run_until(&mut self, is_done: fn(&Self) -> bool) {
        let mut arrival = None;
        while !is_done(self) {
            if self.pause_if_stopped() | self.answer_debugger() || self.deliver_signals() {
                arrival = None;
                continue;
            }
            let outcome = match self.dispatch(arrival.take()) {
                Ok(code) => self.execute(code),
                Err(fault) => {
                    self.fetch_failed(*fault);
                    continue;
                }
            };
            match outcome {
                Outcome::Continue => {}
                Outcome::Arrived(how) => arrival = Some(how),
                Outcome::Service(service) => self.serve(service),
            }
        }
    }

    /// Where [`Self::call_guest`] puts so many words: aligned, and below any red zone.
    pub fn place_of_arguments(stack_pointer: u64, count: usize) -> u64 {
        const RED_ZONE: usize = 128;
        stack_pointer.wrapping_sub((RED_ZONE + architecture().word_size() * count) as u64) & !15
    }

    /// Runs the function at the RIP of `start`, on that stack. Returns the
    /// registers that it returns with, and leaves the thread's own as they were.
    pub fn call_guest(&mut self, mut start: Registers, stack_arguments: &[u64]) -> Registers {
        let words = [&[return_to_tool()], stack_arguments].concat();
        start[Rsp] = Self::place_of_arguments(start[Rsp], stack_arguments.len())
            .wrapping_sub(architecture().word_size() as u64);
        if memory::write_bytes(start[Rsp], &memory::pack_words(&words, architecture())).is_err() {
            self.raise(Fault::write(start[Rsp]));
        }
        let slots = &self.local.slots;
        let kept =
            [&slots.target, &slots.condition, &slots.frame_home].map(|slot| (slot, slot.get()));
        let outer = (
            std::mem::replace(&mut self.context, start),
            self.version,
            self.is_diverted,
            self.local.in_tool.replace(false),
        );
        self.version = Version::default();
        self.nesting += 1;
        self.run_until(|thread| thread.context.rip == return_to_tool());
        self.nesting -= 1;
        if self.must_depart() {
            self.local.attention.store(true, std::sync::atomic::Ordering::Relaxed);
        }
        kept.into_iter().for_each(|(slot, value)| slot.set(value));
        self.local.in_tool.set(outer.3);
        (self.version, self.is_diverted) = (outer.1, outer.2);
        std::mem::replace(&mut self.context, outer.0)
    }

    /// A handler is about to start.
    pub fn note_interruption(&mut self) {
        let version = std::mem::take(&mut self.version);
        if version != Version::default() {
            self.interruptions
                .drain(..(self.interruptions.len() + 1).saturating_sub(REMEMBERED_INTERRUPTIONS));
            self.interruptions.push((self.context.rip, self.context[Rsp], version));
        }
    }

    /// A handler has returned.
    pub fn resume_interrupted(&mut self) {
        let here = (self.context.rip, self.context[Rsp]);
        let position = self.interruptions.iter().rposition(|&(rip, rsp, _)| (rip, rsp) == here);
        self.version = position
            .and_then(|at| self.interruptions.drain(at..).next())
            .map_or_else(Version::default, |it| it.2);
    }
}
