//! Deciding whether a jump fits at an address, and which instructions must move for it.

use std::fmt;

use iced_x86::{Code, FlowControl, InstructionInfoFactory, Mnemonic as M, OpAccess, Register};

use super::{Displacement, JUMP_BYTES};
use crate::instruction::Flow;
use crate::{Instruction, Vendor, sweep};

/// How far a system call may lie beyond the instruction that loads its number.
const SYSTEM_CALL_REACH: u64 = 64;

/// Why there can be no probe at an address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Obstacle {
    /// The jump would reach into the next routine, or into bytes that are no instruction.
    TooShort,
    /// The instruction at this address branches or returns into the jump's bytes.
    Entered(u64),
    /// The jump would cover the code at this address, which only an unseen branch can lead to.
    PossiblyEntered(u64),
    /// The instruction at this address cannot run anywhere else.
    Immovable(u64),
    /// The routine would have to move, and the instruction at this address may lead out of it.
    NotSelfContained(u64),
}

impl fmt::Display for Obstacle {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::TooShort => write!(out, "it has less than {JUMP_BYTES} bytes for the jump"),
            Self::Entered(from) => {
                write!(out, "the instruction at {from:#x} leads into the bytes for the jump")
            }
            Self::PossiblyEntered(at) => {
                write!(out, "the jump would cover {at:#x}, which may be a branch's target")
            }
            Self::Immovable(at) => write!(out, "the instruction at {at:#x} cannot be moved"),
            Self::NotSelfContained(at) => {
                write!(out, "it cannot be relocated, since the instruction at {at:#x} may leave it")
            }
        }
    }
}

/// The risks that a tool accepts.
#[derive(Clone, Copy, Debug, Default)]
pub struct Leeway {
    /// The whole routine may move.
    pub relocation: bool,
    /// Code that follows a jump or a return may be covered, if no known branch leads there.
    pub unseen_targets: bool,
}

/// What is known of a place for a probe.
pub struct Surroundings<'a> {
    /// The place.
    pub address: u64,
    /// The bytes from there to the start of the next routine.
    pub code: &'a [u8],
    /// Where its routine ends, and the padding starts.
    pub end: u64,
    /// The addresses of the branches that lead into the jump's bytes, beyond the first.
    pub entrances: &'a [u64],
    /// Whose rules the code is decoded by.
    pub vendor: Vendor,
}

impl Instruction {
    pub(super) fn never_goes_on(&self) -> bool {
        use FlowControl::*;
        matches!(self.raw.flow_control(), UnconditionalBranch | IndirectBranch | Return | Exception)
            || self.raw.mnemonic() == M::Hlt
    }

    /// Where it goes, if that is in the instruction.
    pub(super) fn fixed_target(&self) -> Option<u64> {
        (self.flow.is_conditional() || matches!(self.flow, Flow::Jump | Flow::Call))
            .then(|| self.raw.near_branch_target())
    }

    pub(super) fn is_near_call(&self) -> bool {
        matches!(self.flow, Flow::Call | Flow::IndirectCall)
    }

    fn is_padding(&self) -> bool {
        matches!(self.raw.mnemonic(), M::Nop | M::Int3)
    }
}

impl Surroundings<'_> {
    /// The least that must move.
    pub fn plan(&self, leeway: Leeway) -> Result<Displacement, Obstacle> {
        let covered = self.covered()?;
        match self.check_in_place(&covered, leeway) {
            Ok(count) => Displacement::new(&covered[..count], self.code),
            Err(_) if leeway.relocation => self.whole_routine(),
            Err(obstacle) => Err(obstacle),
        }
    }

    fn instructions(&self) -> impl Iterator<Item = Instruction> {
        sweep(self.address, self.code, self.vendor)
    }

    fn covered(&self) -> Result<Vec<Instruction>, Obstacle> {
        let border = self.address + JUMP_BYTES;
        let covered: Vec<_> = self.instructions().take_while(|it| it.address() < border).collect();
        covered.last().filter(|last| last.end() >= border).ok_or(Obstacle::TooShort)?;
        Ok(covered)
    }

    /// Returns how many of the covered instructions can run.
    fn check_in_place(&self, covered: &[Instruction], leeway: Leeway) -> Result<usize, Obstacle> {
        let moved = self.address..covered[covered.len() - 1].end();
        let (_, inner) = covered.split_last().expect("it has some");
        let is_internal = |from: &u64| {
            let target =
                covered.iter().find(|it| it.address() == *from).and_then(|it| it.fixed_target());
            moved.contains(from) && covered.iter().any(|it| Some(it.address()) == target)
        };
        if let Some(&from) = self.entrances.iter().find(|from| !is_internal(from)) {
            return Err(Obstacle::Entered(from));
        }
        if leeway.unseen_targets {
            return Ok(covered.len());
        }
        // Its copy would have to return to a copy, where no unwinder knows its way.
        if let Some(call) = inner.iter().find(|it| it.is_near_call()) {
            return Err(Obstacle::Entered(call.address()));
        }
        let Some(last) = inner.iter().position(Instruction::never_goes_on) else {
            return Ok(covered.len());
        };
        match covered[last + 1..].iter().find(|it| !it.is_padding()) {
            Some(hidden) => Err(Obstacle::PossiblyEntered(hidden.address())),
            None if self.entrances.is_empty() => Ok(last + 1),
            None => Ok(covered.len()),
        }
    }

    /// Nothing may lead from the copy back to the original, where it could come to the jump.
    fn whole_routine(&self) -> Result<Displacement, Obstacle> {
        if let Some(&from) = self.entrances.iter().find(|it| !(self.address..self.end).contains(it))
        {
            return Err(Obstacle::Entered(from));
        }
        let all: Vec<_> = self.instructions().take_while(|it| it.address() < self.end).collect();
        let (mut is_reached, mut pending) =
            (vec![false; all.len()], vec![(self.address, self.address)]);
        while let Some((from, to)) = pending.pop() {
            let found = all.binary_search_by_key(&to, Instruction::address);
            let index = found.map_err(|_| Obstacle::NotSelfContained(from))?;
            let it = &all[index];
            if std::mem::replace(&mut is_reached[index], true) {
                continue;
            } else if it.flow == Flow::IndirectJump {
                return Err(Obstacle::NotSelfContained(to));
            }
            pending.extend(
                it.fixed_target().filter(|_| !it.is_near_call()).map(|target| (to, target)),
            );
            // A call at the very end is of a function that never returns.
            if !(it.never_goes_on() || (it.is_near_call() && it.end() >= self.end)) {
                pending.push((to, it.end()));
            }
        }
        Displacement::new(&all, self.code)
    }

    /// The instructions up to and with a system call, if the first loads its number and they
    /// run straight to the call.
    pub fn plan_to_system_call(&self) -> Option<Displacement> {
        let near =
            self.instructions().take_while(|it| it.address() < self.address + SYSTEM_CALL_REACH);
        let near: Vec<_> = near.collect();
        let last = near.iter().position(|it| it.flow != Flow::Next)?;
        let mut facts = InstructionInfoFactory::new();
        let changes_number = |it: &Instruction| {
            let mut used = facts.info(&it.raw).used_registers().iter();
            used.any(|it| {
                it.register().full_register() == Register::RAX && it.access() != OpAccess::Read
            })
        };
        let loads_number = (near[0].raw.code(), near[0].raw.op0_register())
            == (Code::Mov_r32_imm32, Register::EAX);
        let is_call = loads_number && near[last].raw.mnemonic() == M::Syscall;
        (is_call && !near[1..last].iter().any(changes_number)).then_some(())?;
        Displacement::new(&near[..=last], self.code).ok()
    }
}
