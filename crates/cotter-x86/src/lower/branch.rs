//! Branches, calls and returns.
//!
//! A call stays a `call` and a return a `ret`, so that the processor predicts returns. Each call
//! notes its landing pad in the thread's return cache, under the guest's return address. A return
//! goes to the pad that it finds there, and the pad checks that it is the right one.

use std::mem::offset_of;

use iced_x86::{OpKind, Register};

use super::{ExitKind, Lowering, RETURN_ADDRESS, TARGET};
use crate::Gpr::{Rcx, Rsp};
use crate::asm::{Branch, Mem, Segment, Width};
use crate::instruction::Flow;
use crate::marks::Stage;
use crate::slots::{RETURN_ENTRIES, RETURNS, Slots};
use crate::{Gpr, Instruction};

impl Lowering<'_> {
    pub(super) fn conditional(&mut self, instruction: &Instruction) {
        let branch = match instruction.flow {
            Flow::Transaction => Branch::Xbegin,
            _ => Branch::If(instruction.condition()),
        };
        self.point(Stage::Ready);
        self.linkable(branch, ExitKind::Branch(instruction.raw.near_branch_target()));
    }

    pub(super) fn count_branch(&mut self, instruction: &Instruction, bytes: &[u8]) {
        let taken = self.out.asm.short_forward(&bytes[..bytes.len() - 1]);
        let not_taken = self.out.asm.skip();
        self.out.asm.land(taken);
        self.jump_to(instruction.raw.near_branch_target());
        self.out.asm.land(not_taken);
    }

    pub(super) fn call(&mut self, instruction: &Instruction) {
        self.spill(RETURN_ADDRESS);
        self.call_with(instruction.end(), |this| {
            this.linkable(Branch::Call, ExitKind::Call(instruction.raw.near_branch64()));
        });
    }

    pub(super) fn indirect_jump(&mut self, instruction: &Instruction) {
        self.begin_indirect(0);
        self.load_target(instruction);
        self.jump_by_table();
    }

    pub(super) fn indirect_call(&mut self, instruction: &Instruction) {
        self.begin_indirect(-8);
        self.load_target(instruction);
        self.spill(RETURN_ADDRESS);
        // Functions are aligned, so the low bits of their addresses would make a poor index.
        self.out.asm.mov_constant(RETURN_ADDRESS, 0);
        self.out.asm.crc32(RETURN_ADDRESS, TARGET);
        self.out.asm.mov_constant(Rcx, self.place.call_table);
        self.out.asm.lea(Width::Word, Rcx, Mem::times_8(RETURN_ADDRESS));
        self.call_with(instruction.end(), |this| this.out.asm.call_through(Mem::at(Rcx, 0)));
    }

    pub(super) fn ret(&mut self, instruction: &Instruction) {
        let popped = instruction.raw.stack_pointer_increment();
        self.begin_indirect(popped);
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
        self.out.asm.push_from(Mem { base: Some(Rcx), ..Mem::gs(RETURNS) });
        self.out.asm.ret();
    }

    /// Surrounds the `call` that `emit` writes with what its return needs.
    fn call_with(&mut self, return_address: u64, emit: impl FnOnce(&mut Self)) {
        let asm = &mut self.out.asm;
        asm.lea(Width::Qword, RETURN_ADDRESS, Mem::relative(asm.here()));
        let pad_loaded = usize::from(asm.offset());
        asm.store(
            Mem::gs(RETURNS + 8 * (return_address as usize % RETURN_ENTRIES)),
            RETURN_ADDRESS,
        );
        asm.mov_constant(RETURN_ADDRESS, return_address);
        self.point(Stage::Ready);
        emit(self);

        let asm = &mut self.out.asm;
        asm.aim(pad_loaded - 4, pad_loaded, asm.here());
        // The return left the pad's address where the guest expects its own.
        asm.store(Mem::at(Rsp, -8), TARGET);
        self.check_target(return_address, self.place.routines.jump_miss);
        self.jump_to(return_address);
    }

    fn begin_indirect(&mut self, stack_change: i32) {
        let number = self.place.first_exit + self.out.exits.len() as u32;
        self.out.asm.store_u32(Mem::gs(offset_of!(Slots, branch)), number);
        self.spill(Rcx);
        self.spill(TARGET);
        let site = self.point(Stage::Ready);
        self.add_exit(ExitKind::Indirect(stack_change), site);
    }

    fn load_target(&mut self, instruction: &Instruction) {
        if instruction.raw.op0_kind() == OpKind::Register {
            let register = Gpr::containing(instruction.raw.op0_register());
            return self.out.asm.mov(Width::Qword, TARGET, register.expect("a branch's register"));
        }
        let mut operand = instruction.address_in_segment();
        if instruction.uses_gs() || operand.relative.is_some_and(|at| !self.out.asm.reaches(at)) {
            self.compute_address(instruction, TARGET, Rcx);
            operand = Mem::at(TARGET, 0);
            self.point(Stage::Ready);
        }
        if instruction.raw.segment_prefix() == Register::FS {
            operand.segment = Segment::Fs;
        }
        self.out.asm.load(Width::Qword, TARGET, operand);
    }

    /// Each branch gets a jump of its own, so that the processor predicts them apart.
    fn jump_by_table(&mut self) {
        self.out.asm.mov_constant(Rcx, self.place.jump_table / 8);
        self.out.asm.mov(Width::Word, Rcx, TARGET);
        self.out.asm.jump_through(Mem::times_8(Rcx));
    }
}
