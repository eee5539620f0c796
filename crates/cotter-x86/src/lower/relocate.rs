//! Instructions that do not branch. Nearly all are copied unchanged.

use std::mem::offset_of;

use iced_x86::{Code, Mnemonic, OpKind, Register};

use super::exit::Stub;
use super::{ExitKind, Lowering, SCRATCH};
use crate::Gpr::{self, *};
use crate::analysis::Input;
use crate::asm::{Mem, Width, replace_gs_with_fs};
use crate::ia32::{Widening, long_mode_form};
use crate::marks::Stage;
use crate::register::is_high_byte;
use crate::slots::Slots;
use crate::{Address, GprSet, Instruction};

/// Those that need no REX prefix come first, since AH to DH cannot be used beside one. RCX and RSI
/// are left for a restartable sequence's guard.
const SCRATCH_ORDER: [Gpr; 9] = [Rdi, Rdx, Rbx, Rax, Rbp, R8, R9, R10, R12];

impl Lowering<'_> {
    /// `bytes` are the current instruction's, or those of one of its iterations.
    #[inline]
    pub(super) fn relocate(&mut self, bytes: &[u8]) {
        let instruction = self.node().instruction;
        let raw = &instruction.raw;
        if instruction.reveals_x87_address() {
            self.correct_x87_address();
        }
        if instruction.widening == Widening::Stack {
            self.stack_operation();
        } else if self.loans.lag != 0 && self.shift_operand() {
        } else if !self.node().steps.redirects.is_empty() {
            self.redirected(bytes);
        } else if instruction.widening == Widening::Encode {
            self.guarded(Stage::Ready, |this| this.encode_widened(instruction));
        } else if instruction.uses_gs() && !has_replaceable_operand(instruction) {
            self.through_fs(bytes);
        } else if instruction.widening == Widening::Address {
            self.through_register();
        } else if !instruction.uses_gs() && !raw.is_ip_rel_memory_operand() {
            self.guarded(Stage::Ready, |this| this.out.asm.bytes(bytes));
        } else if !instruction.uses_gs()
            && raw.memory_base() == Register::RIP
            && self.out.asm.reaches(raw.memory_displacement64())
        {
            self.guarded(Stage::Ready, |this| {
                let start = this.out.asm.offset();
                let field = start + u32::from(instruction.displacement_offset);
                this.out.asm.bytes(bytes);
                this.out.asm.aim(field, start + bytes.len() as u32, raw.memory_displacement64());
            });
        } else if let (Code::Lea_r64_m, Some(to)) =
            (raw.code(), Gpr::containing(raw.op0_register()))
        {
            self.guarded(Stage::Ready, |this| {
                this.out.asm.mov_constant(to, raw.memory_displacement64())
            });
        } else {
            self.through_register();
        }
    }

    fn through_register(&mut self) {
        let address = self.node().instruction.explicit_address().expect("it has a memory operand");
        let raw = self.with_address(Input::Address(Address { displaced: None, ..address }));
        self.guarded(Stage::Ready, |this| this.out.encode(&raw));
    }

    pub(super) fn encode_widened(&mut self, instruction: &Instruction) {
        let mut raw = instruction.raw;
        raw.set_code(long_mode_form(raw.code()));
        self.out.encode(&raw);
    }

    /// Visits the engine, which turns the address of the last x87 instruction into the guest's.
    #[cold]
    fn correct_x87_address(&mut self) {
        // AMD's XSAVE drops the address, so for these two it takes another way round.
        let environment =
            matches!(self.node().instruction.raw.mnemonic(), Mnemonic::Fnstenv | Mnemonic::Fnsave)
                .then(|| Mem::gs(offset_of!(Slots, x87_environment)));
        environment.inspect(|&slot| self.out.asm.store_x87_environment(slot));
        self.jump_to_stub(None, Stub::Exit(self.out.exits.len()));
        self.add_exit(ExitKind::X87, self.out.asm.offset());
        environment.inspect(|&slot| self.out.asm.load_x87_environment(slot));
    }

    /// A register that the current instruction does not use, and that is not to be avoided.
    pub(super) fn unused_register(&mut self, avoid: GprSet) -> Gpr {
        let instruction = self.node().instruction;
        let has_high_byte = [instruction.raw.op0_register(), instruction.raw.op1_register()]
            .into_iter()
            .any(is_high_byte);
        if !(instruction.names_scratch || has_high_byte || avoid.contains(SCRATCH)) {
            return SCRATCH;
        }
        let effects = self.effects(self.index);
        let is_unused =
            |&register: &Gpr| !(effects.reads | effects.writes | avoid).contains(register);
        SCRATCH_ORDER.into_iter().find(is_unused).expect("no instruction uses so many registers")
    }

    /// The current instruction, changed to take its explicit operand's address from a register
    /// that now holds `address`.
    #[cold]
    pub(super) fn with_address(&mut self, address: Input) -> iced_x86::Instruction {
        let (pointer, effects) = (self.unused_register(GprSet::EMPTY), self.effects(self.index));
        self.load_input(pointer, address, effects.reads | effects.writes);
        let mut raw = self.node().instruction.raw;
        raw.set_code(long_mode_form(raw.code()));
        raw.set_segment_prefix(Register::None);
        raw.set_memory_base(pointer.to_iced());
        if !raw.is_vsib() {
            raw.set_memory_index(Register::None);
            raw.set_memory_index_scale(1);
        }
        raw.set_memory_displacement64(0);
        raw.set_memory_displ_size(1);
        raw
    }

    /// Lets FS stand in for the guest's GS. This is slow, but suits operands of any form.
    #[cold]
    fn through_fs(&mut self, bytes: &[u8]) {
        let mut bytes = bytes.to_vec();
        replace_gs_with_fs(&mut bytes);
        let (saved, register) =
            (Mem::gs(offset_of!(Slots, fs_base)), self.unused_register(GprSet::EMPTY));
        let set_fs_base = |this: &mut Self, from| {
            this.out.asm.load(Width::Qword, register, from);
            this.out.asm.write_fs_base(register);
        };
        self.spill(register);
        self.out.asm.read_fs_base(register);
        self.out.asm.store(saved, register);
        set_fs_base(self, Mem::gs(offset_of!(Slots, gs_base)));
        self.guarded(Stage::FsBorrowed, |this| this.out.asm.bytes(&bytes));
        set_fs_base(self, saved);
    }
}

/// Whether its use of GS is all in one operand that a register can stand for.
fn has_replaceable_operand(instruction: &Instruction) -> bool {
    use Mnemonic::*;
    instruction.has_operand(OpKind::Memory)
        && !matches!(instruction.raw.code(), Code::Xlat_m8)
        && !matches!(
            instruction.raw.mnemonic(),
            Movdir64b | Enqcmd | Tileloadd | Tileloaddt1 | Tilestored
        )
}
