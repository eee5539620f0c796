//! Calls, returns and indirect jumps.
//!
//! A call stays a `call` and a return a `ret`, so that the processor predicts returns. Each call
//! notes its landing pad in the thread's return cache, under the guest's return address. A return
//! goes to the pad that it finds there, and the pad checks that it is the right one.

use std::mem::offset_of;

use super::borrow::Loans;
use super::{Course, Entry, ExitKind, Lowering, RETURN_ADDRESS, TARGET};
use crate::Gpr::{self, Rcx, Rsp};
use crate::GprSet;
use crate::analysis::Input;
use crate::asm::{Branch, Mem, Segment, Width};
use crate::instruction::Flow;
use crate::marks::Stage;
use crate::slots::{RETURN_ENTRIES, RETURNS, Slots};

/// The registers that an instruction's own translation borrows.
pub(super) fn spilled_by(flow: Flow) -> GprSet {
    match flow {
        Flow::Call => Entry::Call.spilled(),
        Flow::IndirectCall => Entry::IndirectCall.spilled(),
        Flow::IndirectJump | Flow::Return => Entry::IndirectJump.spilled(),
        _ => GprSet::EMPTY,
    }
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
                self.call_with(|this| this.linkable(Branch::Call, ExitKind::Call(target)))
            }
            Flow::Return => self.ret(),
            Flow::IndirectJump => {
                self.begin_indirect(Entry::IndirectJump, captured);
                self.jump_by_table();
            }
            _ => self.indirect_call(captured),
        }
        if instruction.is_call() && course == Course::Straight {
            self.jump_to(self.successor(instruction.end()));
        }
    }

    pub(super) fn jump_to_input(&mut self, input: Input) {
        self.settle_up(Entry::IndirectJump.spilled());
        self.begin_indirect(Entry::IndirectJump, Some(input));
        let tag = self.successor(0).version.tag();
        if tag != 0 {
            self.out.asm.mov_constant(Rcx, tag);
            self.out.asm.lea(Width::Qword, TARGET, Mem::sum(TARGET, Rcx));
        }
        self.jump_by_table();
    }

    fn indirect_call(&mut self, captured: Option<Input>) {
        self.begin_indirect(Entry::IndirectCall, captured);
        // Functions are aligned, so the low bits of their addresses would make a poor index.
        self.out.asm.mov_constant(RETURN_ADDRESS, 0);
        self.out.asm.crc32(RETURN_ADDRESS, TARGET);
        self.out.asm.mov_constant(Rcx, self.place.call_table);
        self.out.asm.lea(Width::Word, Rcx, Mem::times_8(RETURN_ADDRESS));
        self.call_with(|this| this.out.asm.call_through(Mem::at(Rcx, 0)));
    }

    fn ret(&mut self) {
        let popped = self.node().instruction.raw.stack_pointer_increment();
        self.spill(Rcx);
        self.spill(TARGET);
        self.note_branch(popped);
        self.out.asm.pop(TARGET);
        if popped != 8 {
            self.out.asm.lea(Width::Qword, Rsp, Mem::at(Rsp, popped - 8));
            return self.jump_by_table();
        }
        const { assert!(8 * RETURN_ENTRIES == 1 << 16) };
        self.out.asm.lea(Width::Dword, Rcx, Mem::times_8(TARGET));
        self.out.asm.zero_extend_word(Rcx);
        // The push faults if the stack is read-only, where the guest's return does not.
        self.point(Stage::Returned);
        self.out.asm.push_from(Mem { segment: Segment::Gs, ..Mem::at(Rcx, RETURNS as i32) });
        self.out.asm.ret();
    }

    /// Surrounds the `call` that `emit` writes with what its return needs.
    fn call_with(&mut self, emit: impl FnOnce(&mut Self)) {
        let return_address = self.node().instruction.end();
        self.spill(RETURN_ADDRESS);
        let pad_loaded = self.note_landing_pad(return_address);
        self.out.asm.mov_address(RETURN_ADDRESS, return_address);
        self.point(Stage::Ready);
        emit(self);
        self.out.asm.aim_here(pad_loaded);
        self.landing_pad(return_address);
    }

    /// Puts a pad in the return cache. Returns the distance that must be aimed at it.
    pub(super) fn note_landing_pad(&mut self, return_address: u64) -> u32 {
        let asm = &mut self.out.asm;
        asm.lea(Width::Qword, RETURN_ADDRESS, Mem::relative(asm.here()));
        let field = asm.offset() - 4;
        asm.store(
            Mem::gs(RETURNS + 8 * (return_address as usize % RETURN_ENTRIES)),
            RETURN_ADDRESS,
        );
        field
    }

    /// It leaves its two registers borrowed: the code that follows often overwrites them.
    pub(super) fn landing_pad(&mut self, return_address: u64) {
        self.loans = Loans::of(Entry::IndirectJump.spilled());
        // The return left the pad's address where the guest expects its own.
        self.out.asm.store(Mem::at(Rsp, -8), TARGET);
        self.check_target(return_address, self.place.routines.jump_miss);
    }

    /// Tells the engine which branch it was, should the lookup fail.
    fn note_branch(&mut self, stack_change: i32) {
        let number = self.place.first_exit + self.out.exits.len() as u32;
        self.out.asm.store_u32(Mem::gs(offset_of!(Slots, branch)), number);
        let site = self.point(Stage::Ready);
        self.add_exit(ExitKind::Indirect(stack_change, self.successor(0).version), site);
    }

    /// Puts the target in [`TARGET`], and leaves borrowed just what `entry` expects.
    fn begin_indirect(&mut self, entry: Entry, input: Option<Input>) {
        self.note_branch(self.node().instruction.raw.stack_pointer_increment());
        match input {
            Some(input) => self.load_input(TARGET, input, GprSet::EMPTY),
            None => self.load_target(TARGET),
        }
        entry.spilled().iter().for_each(|register| self.spill(register));
        self.return_all_but(entry.spilled());
        self.record_target();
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
            let is_direct = address.form.segment != Segment::Gs
                && Input::Address(address).registers() & self.loans.taken == GprSet::EMPTY
                && address.form.relative.is_none_or(|at| self.out.asm.reaches(at));
            match is_direct {
                true => source = address.form,
                false => self.load_address(to, address, GprSet::EMPTY),
            }
        } else if let Some(register) = Gpr::containing(instruction.raw.op0_register()) {
            return self.load_input(to, Input::Register(register), GprSet::EMPTY);
        } else {
            source = Mem::at(Rsp, 0);
        }
        self.spill(to);
        self.point(Stage::Ready);
        self.out.asm.load(Width::Qword, to, source);
    }

    /// Each branch gets a jump of its own, so that the processor predicts them apart.
    fn jump_by_table(&mut self) {
        self.out.asm.mov_constant(Rcx, self.place.jump_table / 8);
        self.out.asm.mov(Width::Word, Rcx, TARGET);
        self.out.asm.jump_through(Mem::times_8(Rcx));
    }
}
