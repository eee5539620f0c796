//! Turning a trace into a fragment: its code in the cache.
//!
//! The added code changes no flag that the guest could see, and touches nothing below the guest's
//! stack pointer. It borrows registers by spilling them to [`Slots`].

mod branch;
mod compare;
mod count;
mod entry;
mod exit;
mod relocate;
mod repeat;
mod restartable;
mod self_check;

use std::mem::offset_of;

use iced_x86::InstructionInfoFactory;

pub use entry::{Entry, RETURN_ADDRESS, TARGET};
pub use exit::{Exit, ExitKind};

use crate::asm::{Assembler, Mem, Width};
use crate::instruction::Flow;
use crate::marks::{Marks, Stage};
use crate::patch::Patch;
use crate::rseq::Section;
use crate::slots::{Slots, Tally};
use crate::{DecodedTrace, Gpr, GprSet, Instruction, Vendor};

/// A trace, and what to add to it.
#[derive(Clone, Copy)]
pub struct Body<'a> {
    /// The guest's code.
    pub trace: &'a DecodedTrace,
    /// What each instruction counts. Only an unfinished block needs these.
    pub instruction_tallies: &'a [Tally],
    /// What each block counts: the sum over its instructions.
    pub block_tallies: &'a [Tally],
    /// Whether the code can change unannounced, so that the fragment must check it.
    pub is_volatile: bool,
    /// Whether a REP instruction runs one iteration and then branches to itself.
    pub splits_repeats: bool,
    /// The restartable sequences that overlap the trace.
    pub sections: &'a [Section],
}

/// Code of the engine's that fragments jump to.
#[derive(Clone, Copy)]
pub struct Routines {
    /// Leaves the cache.
    pub exit: u64,
    /// Finds the [`Entry::IndirectJump`] for the address in [`TARGET`].
    pub jump_miss: u64,
    /// Finds the [`Entry::IndirectCall`] for the address in [`TARGET`].
    pub call_miss: u64,
}

/// Where a fragment goes, and what it refers to.
#[derive(Clone, Copy)]
pub struct Placement {
    /// The address of its hot code.
    pub hot_start: u64,
    /// The address at which its cold code ends.
    pub cold_end: u64,
    /// The number of its first exit.
    pub first_exit: u32,
    /// These must be within 2 GiB of it.
    pub routines: Routines,
    /// The table of entries for indirect jumps.
    pub jump_table: u64,
    /// The table of entries for indirect calls.
    pub call_table: u64,
    /// The processor to tune for.
    pub vendor: Vendor,
}

/// A translated trace. One value serves any number of translations, to reuse its buffers.
pub struct Fragment {
    asm: Assembler,
    cold: Assembler,
    marks: Marks,
    exits: Vec<Exit>,
    /// The jumps to each exit's stub, as the exit's index and the offset of a distance.
    stub_jumps: Vec<(usize, u16)>,
    guards: Vec<restartable::Guard>,
    entries: Vec<(Entry, u16)>,
    retirement: Option<Patch>,
    facts: InstructionInfoFactory,
}

impl Default for Fragment {
    fn default() -> Self {
        Self {
            asm: Assembler::default(),
            cold: Assembler::default(),
            marks: Marks::default(),
            exits: Vec::new(),
            stub_jumps: Vec::new(),
            guards: Vec::new(),
            entries: Vec::new(),
            retirement: None,
            facts: InstructionInfoFactory::new(),
        }
    }
}

impl Fragment {
    /// Replaces this with code that takes control as `entry` and runs the guest from `address`.
    ///
    /// With no `body` it is an adapter, which only passes control to another fragment.
    pub fn lower(&mut self, address: u64, entry: Entry, body: Option<Body>, place: &Placement) {
        self.asm.restart(place.hot_start);
        self.marks.restart();
        self.exits.clear();
        self.stub_jumps.clear();
        self.guards.clear();
        self.entries.clear();
        self.retirement = None;
        let mut lowering =
            Lowering { out: self, place, spilled: GprSet::default(), start: 0, trampoline: None };
        lowering.prologue(address, entry);
        match body {
            Some(body) => lowering.body(&body),
            None => lowering.jump_to(address),
        }
        lowering.cold_code();
    }

    /// The code that normally runs.
    pub fn hot(&self) -> &[u8] {
        self.asm.code()
    }

    /// The code that leaves the cache.
    pub fn cold(&self) -> &[u8] {
        self.cold.code()
    }

    /// The side table, for [`crate::marks::recover`].
    pub fn marks(&self) -> &[u8] {
        self.marks.stream()
    }

    /// Its exits, numbered from [`Placement::first_exit`].
    pub fn exits(&self) -> &[Exit] {
        &self.exits
    }

    /// The ways in, with their offsets in the hot code.
    pub fn entries(&self) -> &[(Entry, u16)] {
        &self.entries
    }

    /// Makes its indirect entry, if it has one, turn every target away.
    pub fn retirement(&self) -> Option<Patch> {
        self.retirement
    }
}

struct Lowering<'a> {
    out: &'a mut Fragment,
    place: &'a Placement,
    /// The registers whose guest values are in their slots at this point in the code.
    spilled: GprSet,
    /// Where the current instruction's code starts.
    start: u16,
    /// The last jump that a short branch can use to go further.
    trampoline: Option<(compare::Mismatch, u16)>,
}

impl Lowering<'_> {
    fn body(&mut self, body: &Body) {
        self.out.entries.push((Entry::Jump, self.out.asm.offset()));
        let instructions = body.trace.instructions();
        for (block, &tally) in body.trace.blocks().iter().zip(body.block_tallies) {
            let counting = count::plan(&instructions[block.clone()], tally, body);
            let mut checked = 0;
            for index in block.clone() {
                let instruction = &instructions[index];
                let own_tally = body.instruction_tallies[index];
                self.start = self.out.asm.offset();
                self.out.marks.instruction(self.start, instruction.size(), own_tally);
                if body.is_volatile && instruction.address() >= checked {
                    checked = self.check_unchanged(&instructions[index..block.end], body.trace);
                }
                if let Some((_, method)) = counting.filter(|&(at, _)| block.start + at == index) {
                    self.count(tally, method);
                }
                self.instruction(instruction, own_tally, body);
                self.spilled = GprSet::default();
            }
            if tally != 0 {
                self.out.marks.block_end();
            }
        }
        let last = instructions.last().expect("a trace is not empty");
        if last.flow.is_conditional()
            || matches!(last.flow, Flow::Next | Flow::Barrier | Flow::Repeat)
        {
            self.jump_to(last.end());
        }
    }

    fn instruction(&mut self, instruction: &Instruction, tally: Tally, body: &Body) {
        let bytes = body.trace.bytes(instruction.address()..instruction.end());
        let section = body.sections.iter().find(|it| it.code.contains(&instruction.address()));
        if !matches!(instruction.flow, Flow::Next | Flow::Barrier | Flow::Repeat) {
            self.guarded(section, Stage::Ready, |_| {});
        }
        match instruction.flow {
            Flow::Repeat if body.splits_repeats => self.one_iteration(instruction, bytes, section),
            Flow::Next | Flow::Barrier | Flow::Repeat => self.relocate(instruction, bytes, section),
            Flow::Conditional | Flow::Transaction => self.conditional(instruction),
            Flow::CountBranch => self.count_branch(instruction, bytes),
            Flow::Jump => self.jump_to(instruction.raw.near_branch64()),
            Flow::Call => self.call(instruction),
            Flow::IndirectJump => self.indirect_jump(instruction),
            Flow::IndirectCall => self.indirect_call(instruction),
            Flow::Return => self.ret(instruction),
            Flow::Service(service) => self.service(instruction, service, tally),
        }
    }

    /// Records that the guest's state can be recovered here.
    fn point(&mut self, stage: Stage) -> u16 {
        let offset = self.out.asm.offset();
        if offset != self.start {
            self.out.marks.point(offset, stage, self.spilled);
        }
        offset
    }

    fn spill(&mut self, register: Gpr) {
        if !self.spilled.contains(register) {
            self.out.asm.store(spill_slot(register), register);
            self.spilled = self.spilled.with(register);
        }
    }

    fn reload(&mut self, register: Gpr) {
        self.out.asm.load(Width::Qword, register, spill_slot(register));
        self.spilled = self.spilled.without(register);
    }
}

fn spill_slot(register: Gpr) -> Mem {
    Mem::gs(offset_of!(Slots, spills) + 8 * register as usize)
}

#[cfg(test)]
mod tests;
