//! Instructions that do not branch. Nearly all are copied unchanged.

use std::mem::offset_of;

use iced_x86::{Code, Encoder, Mnemonic, OpKind, Register};

use super::{ExitKind, Lowering};
use crate::Gpr::{self, *};
use crate::Instruction;
use crate::asm::{Mem, Width, replace_gs_with_fs};
use crate::marks::Stage;
use crate::rseq::Section;
use crate::slots::Slots;

/// Those that need no REX prefix come first, since AH to DH cannot be used beside one. RCX and RSI
/// are left for a restartable sequence's guard.
const SCRATCH_ORDER: [Gpr; 9] = [Rdi, Rdx, Rbx, Rax, Rbp, R8, R9, R10, R11];

impl Lowering<'_> {
    #[inline]
    pub(super) fn relocate(
        &mut self,
        instruction: &Instruction,
        bytes: &[u8],
        section: Option<&Section>,
    ) {
        if instruction.reveals_x87_address() {
            self.correct_x87_address(instruction);
        }
        let raw = &instruction.raw;
        if instruction.uses_gs() {
            if has_replaceable_operand(instruction) {
                self.through_register(instruction, section);
            } else {
                self.through_fs(bytes, section);
            }
        } else if !raw.is_ip_rel_memory_operand() {
            self.guarded(section, Stage::Ready, |this| this.out.asm.bytes(bytes));
        } else if raw.memory_base() == Register::RIP
            && self.out.asm.reaches(raw.memory_displacement64())
        {
            self.guarded(section, Stage::Ready, |this| {
                let start = usize::from(this.out.asm.offset());
                let field = start + usize::from(instruction.displacement_offset);
                this.out.asm.bytes(bytes);
                this.out.asm.aim(field, start + bytes.len(), raw.memory_displacement64());
            });
        } else {
            self.through_register(instruction, section);
        }
    }

    /// Visits the engine, which turns the address of the last x87 instruction into the guest's.
    #[cold]
    fn correct_x87_address(&mut self, instruction: &Instruction) {
        // AMD's XSAVE drops the address, so for these two it takes another way round.
        let environment =
            matches!(instruction.raw.mnemonic(), Mnemonic::Fnstenv | Mnemonic::Fnsave)
                .then(|| Mem::gs(offset_of!(Slots, x87_environment)));
        environment.inspect(|&slot| self.out.asm.store_x87_environment(slot));
        self.jump_to_stub(self.out.exits.len());
        self.add_exit(ExitKind::X87, self.out.asm.offset());
        environment.inspect(|&slot| self.out.asm.load_x87_environment(slot));
    }

    /// Puts the address of the explicit memory operand in `to`, with the guest's GS base if it
    /// uses that. Both registers must have been spilled.
    pub(super) fn compute_address(&mut self, instruction: &Instruction, to: Gpr, spare: Gpr) {
        match instruction.address_in_segment() {
            Mem { relative: Some(address), .. } => self.out.asm.mov_constant(to, address),
            address => self.out.asm.lea(Width::Qword, to, address),
        }
        if instruction.uses_gs() {
            self.out.asm.load(Width::Qword, spare, Mem::gs(offset_of!(Slots, gs_base)));
            self.out.asm.lea(Width::Qword, to, Mem::sum(to, spare));
        }
    }

    /// Re-encodes the instruction to take its address from a borrowed register.
    #[cold]
    fn through_register(&mut self, instruction: &Instruction, section: Option<&Section>) {
        let used = instruction.used_registers(&mut self.out.facts);
        let mut unused = SCRATCH_ORDER.into_iter().filter(|&register| !used.contains(register));
        let mut next_unused = || unused.next().expect("no instruction uses so many registers");
        let (pointer, spare) = (next_unused(), next_unused());
        let borrowed = &[pointer, spare][..1 + usize::from(instruction.uses_gs())];

        let mut raw = instruction.raw;
        raw.set_memory_base(pointer.to_iced());
        raw.set_memory_index(Register::None);
        raw.set_memory_index_scale(1);
        raw.set_memory_displacement64(0);
        raw.set_memory_displ_size(1);
        if raw.segment_prefix() == Register::GS {
            raw.set_segment_prefix(Register::None);
        }
        let mut encoder = Encoder::new(64);
        encoder.encode(&raw, 0).expect("any memory operand can be a plain register");

        borrowed.iter().for_each(|&register| self.spill(register));
        self.compute_address(instruction, pointer, spare);
        self.guarded(section, Stage::Ready, |this| this.out.asm.bytes(&encoder.take_buffer()));
        borrowed.iter().for_each(|&register| self.reload(register));
    }

    /// Lets FS stand in for the guest's GS. This is slow, but suits operands of any form.
    #[cold]
    fn through_fs(&mut self, bytes: &[u8], section: Option<&Section>) {
        let mut bytes = bytes.to_vec();
        replace_gs_with_fs(&mut bytes);
        let saved = Mem::gs(offset_of!(Slots, fs_base));
        self.spill(Rax);
        self.out.asm.read_fs_base(Rax);
        self.out.asm.store(saved, Rax);
        self.set_fs_base(Mem::gs(offset_of!(Slots, gs_base)));
        self.guarded(section, Stage::FsBorrowed, |this| this.out.asm.bytes(&bytes));
        self.set_fs_base(saved);
    }

    fn set_fs_base(&mut self, from: Mem) {
        self.spill(Rax);
        self.out.asm.load(Width::Qword, Rax, from);
        self.out.asm.write_fs_base(Rax);
        self.reload(Rax);
    }
}

/// Whether its use of memory is all in one operand whose address is known beforehand.
fn has_replaceable_operand(instruction: &Instruction) -> bool {
    use Code::*;
    let raw = &instruction.raw;
    let is_absolute = matches!(
        raw.code(),
        Mov_AL_moffs8
            | Mov_AX_moffs16
            | Mov_EAX_moffs32
            | Mov_RAX_moffs64
            | Mov_moffs8_AL
            | Mov_moffs16_AX
            | Mov_moffs32_EAX
            | Mov_moffs64_RAX
    );
    let is_plain = instruction.has_operand(OpKind::Memory)
        && !is_absolute
        && !raw.is_vsib()
        && !matches!(
            raw.mnemonic(),
            Mnemonic::Pop
                | Mnemonic::Xlatb
                | Mnemonic::Movdir64b
                | Mnemonic::Enqcmd
                | Mnemonic::Tileloadd
                | Mnemonic::Tileloaddt1
                | Mnemonic::Tilestored
        );
    is_plain || raw.is_ip_rel_memory_operand()
}
