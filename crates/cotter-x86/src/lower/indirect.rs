//! Indirect jumps and calls.
//!
//! Settled code has each branch check its entry in the [table](crate::table) and jump through it,
//! so that the processor predicts the branches apart. A miss there, and any branch of a profiled
//! trace, goes to a routine that searches all known targets.

use std::mem::offset_of;

use super::compare::Mismatch;
use super::{Course, ExitKind, Lowering, SCRATCH};
use crate::Gpr::{self, Rcx, Rsp};
use crate::analysis::Input;
use crate::asm::{Assembler, Branch, Mem, Width};
use crate::instruction::Flow;
use crate::marks::{Borrowed, Stage};
use crate::slots::Slots;
use crate::{GprSet, table};

/// The registers that an instruction's own translation borrows.
pub(super) fn spilled_by(flow: Flow) -> GprSet {
    match flow {
        Flow::IndirectCall | Flow::IndirectJump | Flow::Return => Borrowed::IN_LOOKUP.registers,
        _ => Borrowed::AT_ENTRY.registers,
    }
}

/// Tells the engine which branch it was, should the lookup fail.
#[inline(always)]
pub(super) fn note_branch(asm: &mut Assembler, number: u32) {
    asm.store_u32(Mem::gs(offset_of!(Slots, branch)), number);
}

impl Lowering<'_> {
    /// `captured` has the target of an indirect branch, if that has been read already.
    pub(super) fn predicted_transfer(&mut self, captured: Option<Input>, course: Course) {
        let instruction = self.node().instruction;
        let (flow, target) = match course {
            Course::Return(Some(expected)) => (Flow::Call, expected),
            _ => (instruction.flow, instruction.raw.near_branch_target()),
        };
        let target = self.successor(target);
        self.settle_up(spilled_by(flow));
        match flow {
            Flow::Jump => self.jump_to(target),
            Flow::Call => {
                self.call_with(course, |this| this.linkable(Branch::Call, ExitKind::Call(target)))
            }
            Flow::Return => self.ret(),
            Flow::IndirectJump => {
                let (number, target) = self.begin_indirect(captured, !self.body.is_profiled);
                self.jump_to_register(number, target);
            }
            _ => self.indirect_call(captured, course),
        }
    }

    pub(super) fn jump_to_input(&mut self, input: Input) {
        self.settle_up(Borrowed::IN_LOOKUP.registers);
        let (number, _) = self.begin_indirect(Some(input), false);
        let tag = self.successor(0).version.tag();
        if tag != 0 {
            self.out.asm.mov_constant(Rcx, tag);
            self.out.asm.lea(Width::Qword, SCRATCH, Mem::sum(SCRATCH, Rcx));
        }
        self.jump_to_register(number, SCRATCH);
    }

    /// Both registers of a lookup are borrowed, and no others.
    pub(super) fn jump_to_register(&mut self, number: u32, target: Gpr) {
        let Some(table) = self.place.table else {
            note_branch(&mut self.out.asm, number);
            let lookup = self.choose_lookup(false);
            return self.out.asm.jump(lookup);
        };
        let lookup = self.place.routines.jump_lookup;
        let miss = self.out.out_of_line(|asm| {
            if target != SCRATCH {
                asm.mov(Width::Qword, SCRATCH, target);
            }
            note_branch(asm, number);
            asm.jump(lookup);
        });
        let index = if target == SCRATCH { Rcx } else { SCRATCH };
        let entry = self.check_entry(table, index, target);
        self.leave_early_unless_matched(Mismatch::Routine(miss), |this| {
            // The check has used up the index, if that was in RCX.
            let entry = match target {
                SCRATCH => this.spare_entry(table),
                _ => entry,
            };
            this.reload(Rcx);
            this.out.asm.jump_through(word_of(entry, 1));
        });
    }

    /// The entry for the target in [`SCRATCH`], by way of that register. RCX is free.
    fn spare_entry(&mut self, table: u64) -> Mem {
        if is_low(table) {
            return self.entry(table, SCRATCH, SCRATCH);
        }
        self.out.asm.mov(Width::Dword, Rcx, SCRATCH);
        self.entry(table, SCRATCH, Rcx)
    }

    fn indirect_call(&mut self, captured: Option<Input>, course: Course) {
        let (number, _) = self.begin_indirect(captured, false);
        let prepare_lookup = |asm: &mut Assembler| {
            asm.store(Mem::gs(offset_of!(Slots, target)), SCRATCH);
            note_branch(asm, number);
        };
        let Some(table) = self.place.table else {
            prepare_lookup(&mut self.out.asm);
            let lookup = self.choose_lookup(true);
            return self.call_with(course, |this| this.out.asm.call(lookup));
        };
        let mut way_back = 0;
        let miss = self.out.out_of_line(|asm| {
            prepare_lookup(asm);
            asm.mov_constant(Rcx, table::MISS as u64 + if is_low(table) { 0 } else { table / 8 });
            way_back = asm.unaimed_jump(None);
        });
        self.check_entry(table, Rcx, SCRATCH);
        self.leave_unless_matched(Mismatch::Routine(miss));
        let entry = self.entry(table, Rcx, SCRATCH);
        self.out.aim(way_back, self.out.asm.here());
        self.call_with(course, |this| this.out.asm.call_through(word_of(entry, 2)));
    }

    /// Puts the index of the entry for `target` in `index`, and returns the entry's place.
    fn entry(&mut self, table: u64, index: Gpr, target: Gpr) -> Mem {
        if is_low(table) {
            self.out.asm.zero_extend_word(index, target);
            return Mem { displacement: table as i32, ..Mem::times_8(index) };
        }
        self.out.asm.mov_constant(index, table / 8);
        self.out.asm.mov(Width::Word, index, target);
        Mem::times_8(index)
    }

    /// As [`Self::entry`], and then makes RCX tell whether the entry is that of `target`.
    fn check_entry(&mut self, table: u64, index: Gpr, target: Gpr) -> Mem {
        let entry = self.entry(table, index, target);
        self.out.asm.load(Width::Qword, Rcx, entry);
        self.out.asm.lea(Width::Qword, Rcx, Mem::sum(target, Rcx));
        entry
    }

    /// Adds an exit that describes the current branch, as it is here. Returns its number.
    pub(super) fn describe_branch(&mut self) -> u32 {
        let stack_change = self.node().instruction.raw.stack_pointer_increment();
        let site = self.point(Stage::Ready);
        let kind = ExitKind::Indirect(stack_change, self.successor(0).version);
        self.place.first_exit + self.add_exit(kind, site) as u32
    }

    /// Borrows what a lookup needs. Returns the branch's number, and the register with its target:
    /// [`SCRATCH`], or the branch's own if `may_stay`.
    fn begin_indirect(&mut self, input: Option<Input>, may_stay: bool) -> (u32, Gpr) {
        let number = self.describe_branch();
        let own = self.target_register().filter(|_| may_stay && input.is_none());
        match input {
            Some(input) => self.load_input(SCRATCH, input, GprSet::EMPTY),
            None if own.is_none() => self.load_target(SCRATCH),
            None => self.spill(SCRATCH),
        }
        self.spill(Rcx);
        self.return_all_but(Borrowed::IN_LOOKUP.registers);
        (number, own.unwrap_or(SCRATCH))
    }

    /// The register that the current branch names, if it has its guest value and a check spares it.
    pub(super) fn target_register(&self) -> Option<Gpr> {
        Gpr::containing(self.node().instruction.raw.op0_register())
            .filter(|&it| !(self.loans.taken | Borrowed::IN_LOOKUP.registers).contains(it))
    }

    /// Reads the current branch's target into its slot.
    pub(super) fn capture_target(&mut self) {
        let register = self.cheapest(GprSet::EMPTY);
        self.load_target(register);
        self.out.asm.store(Mem::gs(offset_of!(Slots, target)), register);
    }

    /// Spills `to`, and reads the current branch's target into it.
    pub(super) fn load_target(&mut self, to: Gpr) {
        let instruction = self.node().instruction;
        let mut source = Mem::at(to, 0);
        if let Some(slot) = self.redirection(|operand| operand.is_read) {
            self.load_input(to, Input::Slot(slot), GprSet::EMPTY);
        } else if let Some(address) = instruction.explicit_address() {
            match self.as_operand(address) {
                Some(operand) => source = operand,
                None => self.load_address(to, address, GprSet::EMPTY),
            }
        } else if let Some(register) = Gpr::containing(instruction.raw.op0_register()) {
            return self.load_input(to, Input::Register(register), GprSet::EMPTY);
        } else {
            source = Mem::at(Rsp, 0);
        }
        self.spill(to);
        self.point(Stage::Ready);
        self.out.asm.load(self.word(), to, source);
    }
}

/// Whether a displacement alone reaches all of the table.
fn is_low(table: u64) -> bool {
    table + 8 * table::WORDS as u64 <= i32::MAX as u64
}

fn word_of(entry: Mem, word: i32) -> Mem {
    Mem { displacement: entry.displacement + 8 * word, ..entry }
}
