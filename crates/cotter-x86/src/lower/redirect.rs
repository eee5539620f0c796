//! Instructions whose memory operands the tool has pointed elsewhere.

use std::mem::offset_of;

use iced_x86::{Code, Mnemonic, OpKind, Register};

use super::Lowering;
use super::borrow::spill_slot;
use crate::Gpr::{self, Rbp, Rsp};
use crate::analysis::Input;
use crate::asm::{Mem, Width, remove_segment, widen_addresses};
use crate::inspect::Displaced;
use crate::marks::Stage;
use crate::slots::Slots;
use crate::{Address, GprSet, MemoryOperand};

impl Lowering<'_> {
    /// The current instruction's redirected operands, with the slots that have their addresses.
    fn redirections(&self) -> impl Iterator<Item = (MemoryOperand, usize)> + use<'_> {
        let node = self.node();
        node.steps
            .redirects
            .iter()
            .map(|&(index, slot)| (node.instruction.memory_operands()[index], slot))
    }

    pub(super) fn redirection(&self, accepts: impl Fn(&MemoryOperand) -> bool) -> Option<usize> {
        self.redirections().filter(|it| accepts(&it.0)).last().map(|it| it.1)
    }

    /// An implicit operand moves with its base register, which is put right afterwards.
    #[cold]
    pub(super) fn redirected(&mut self, bytes: &[u8]) {
        let instruction = self.node().instruction;
        self.return_all_but(GprSet::EMPTY);
        let explicit = instruction.explicit_address().map(|address| {
            let original = Input::Address(Address { displaced: None, ..address });
            let Some(slot) = self.redirection(|operand| operand.is_explicit) else {
                return self.with_address(original);
            };
            let raw = self.with_address(Input::Slot(slot));
            address.displaced.map_or(raw, |displaced| self.without_displacement(raw, displaced))
        });
        let mut moved: Vec<_> = self.redirections().filter(|it| !it.0.is_explicit).collect();
        moved.dedup_by_key(|it| it.0.address);
        let mut bytes = bytes.to_vec();
        if moved.iter().any(|it| it.0.address.form.narrow) {
            // The new address may need all 64 bits.
            widen_addresses(&mut bytes);
            for MemoryOperand { address, .. } in instruction.memory_operands() {
                let stays = moved.iter().all(|it| it.0.address != address);
                if let Some(base) = address.form.base.filter(|_| stays) {
                    self.out.asm.mov(Width::Dword, base, base);
                    self.overwrote(GprSet::EMPTY.with(base));
                }
            }
        }
        for &(MemoryOperand { address, .. }, slot) in &moved {
            let base = address.form.base.expect("an implicit operand has a base");
            self.load_input(base, Input::Slot(slot), GprSet::EMPTY);
            self.out.asm.lea(Width::Qword, base, Mem::at(base, -address.form.displacement));
            if address.form.segment != Default::default() {
                remove_segment(&mut bytes);
            }
        }
        let (loans, written) = (self.loans, self.effects(self.index).writes);
        self.guarded(Stage::Ready, |this| match explicit {
            Some(raw) => this.out.encode(&raw),
            None => this.out.asm.bytes(&bytes),
        });
        for (MemoryOperand { address, .. }, slot) in moved {
            let base = address.form.base.expect("an implicit operand has a base");
            let advanced = if instruction.raw.mnemonic() == Mnemonic::Leave && base == Rbp {
                Rsp
            } else {
                base
            };
            if written.contains(advanced) {
                // It has moved from the new address as far as it would have from the old.
                let spare = self.unused_register(loans.taken);
                self.spill(spare);
                let asm = &mut self.out.asm;
                asm.load(Width::Qword, spare, Mem::gs(slot));
                asm.not(spare);
                asm.lea(
                    Width::Qword,
                    advanced,
                    Mem {
                        displacement: 1 + address.form.displacement,
                        ..Mem::sum(advanced, spare)
                    },
                );
                asm.load(Width::Qword, spare, spill_slot(base));
                let width = if address.form.narrow { Width::Dword } else { Width::Qword };
                asm.lea(width, advanced, Mem::sum(advanced, spare));
            }
        }
    }

    /// Makes `bt` and its kin use the word at `raw`'s operand, whatever the high bits of the bit
    /// number, and `xlat` the byte there.
    fn without_displacement(
        &mut self,
        mut raw: iced_x86::Instruction,
        displaced: Displaced,
    ) -> iced_x86::Instruction {
        let pointer = Gpr::containing(raw.memory_base()).expect("a register has the address");
        match displaced {
            Displaced::ByLowByte => {
                raw.set_code(Code::Mov_r8_rm8);
                raw.set_op0_kind(OpKind::Register);
                raw.set_op0_register(Register::AL);
                raw.set_op1_kind(OpKind::Memory);
            }
            Displaced::ByBitNumber(register, size) => {
                // `and` would change flags. Doubling, with a cut at each byte, masks as well.
                let number = self.unused_register(GprSet::EMPTY.with(pointer));
                self.load_input(number, Input::Register(register), GprSet::EMPTY);
                let slot = Mem::gs(offset_of!(Slots, target));
                let asm = &mut self.out.asm;
                let spare_bits = 8 - (3 + size.ilog2());
                (0..spare_bits)
                    .for_each(|_| asm.lea(Width::Qword, number, Mem::sum(number, number)));
                asm.store(slot, number);
                asm.load(Width::Byte, number, slot);
                (spare_bits..8)
                    .for_each(|_| asm.lea(Width::Qword, number, Mem::sum(number, number)));
                asm.store(slot, number);
                asm.load(Width::Byte, number, Mem::gs(offset_of!(Slots, target) + 1));
                raw.set_op1_register(number.part_like(raw.op1_register()));
            }
        }
        raw
    }
}
