//! Working out the values that routines are passed.

use std::mem::offset_of;

use iced_x86::Code;

use super::Lowering;
use super::borrow::spill_slot;
use crate::Gpr::{self, Rax, Rcx, Rsp};
use crate::analysis::Input;
use crate::asm::{Mem, Segment, Width};
use crate::inspect::Displaced;
use crate::instruction::Flow;
use crate::slots::Slots;
use crate::{Address, Architecture, GprSet};

impl Input {
    /// The guest registers that it depends on.
    pub(super) fn registers(&self) -> GprSet {
        match self {
            Self::Register(register) => GprSet::EMPTY.with(*register),
            Self::Address(Address { form, displaced, .. }) => {
                let extra = displaced.map(|it| {
                    if let Displaced::ByBitNumber(register, _) = it { register } else { Rax }
                });
                [form.base, form.index.map(|it| it.0), extra].into_iter().flatten().collect()
            }
            _ => GprSet::EMPTY,
        }
    }

    pub(super) fn changes_flags(&self) -> bool {
        matches!(self, Self::Address(Address { displaced: Some(Displaced::ByBitNumber(..)), .. }))
    }
}

impl Lowering<'_> {
    /// Spills `to`, and puts the value there. The registers `in_use` keep what they hold.
    pub(super) fn load_input(&mut self, to: Gpr, input: Input, in_use: GprSet) {
        let (slot, word) = (Mem::gs, self.word());
        match input {
            Input::Register(register) if self.architecture.spare_registers().contains(register) => {
                return self.load_input(to, Input::Constant(0), in_use);
            }
            Input::Register(register) => {
                let from = self.readable(register, to);
                self.spill(to);
                if from != to {
                    self.out.asm.mov(Width::Qword, to, from);
                }
                return;
            }
            Input::Address(address) => return self.load_address(to, address, in_use),
            _ => self.spill(to),
        }
        let asm = &mut self.out.asm;
        match input {
            Input::Constant(value) => asm.mov_constant(to, value),
            Input::Slot(offset) => asm.load(Width::Qword, to, slot(offset)),
            Input::SlotAddress(offset) => {
                asm.load(Width::Qword, to, slot(offset_of!(Slots, this)));
                asm.lea(Width::Qword, to, Mem::at(to, offset as i32));
            }
            Input::Stack(offset) => asm.load(word, to, Mem::at(Rsp, offset)),
            Input::Mask(number) => {
                let mask = iced_x86::Register::K0 + u32::from(number);
                let read = iced_x86::Instruction::with2(Code::VEX_Kmovq_r64_kr, to.to_iced(), mask);
                self.out.encode(&read.expect("the operands suit the code"))
            }
            Input::Target => asm.load(Width::Qword, to, slot(offset_of!(Slots, target))),
            Input::Taken | Input::Executing | Input::FirstIteration => {
                asm.load(Width::Byte, to, slot(offset_of!(Slots, condition)))
            }
            Input::Register(_) | Input::Address(_) => unreachable!("they are done"),
        }
    }

    /// A register with the guest's value of `register`: itself, or else `spare`.
    fn readable(&mut self, register: Gpr, spare: Gpr) -> Gpr {
        if !self.loans.taken.contains(register) {
            return register;
        }
        self.spill(spare);
        let slot = self.spill_slot(register);
        self.out.asm.load(Width::Qword, spare, slot);
        spare
    }

    /// The operand that has this address, if an added instruction can name one here.
    pub(super) fn as_operand(&self, address: Address) -> Option<Mem> {
        let Address { form, is_short, architecture, .. } = address;
        let is_32_bit = architecture == Architecture::Ia32;
        let has_real_segment =
            form.segment == Segment::Flat || (form.segment == Segment::Fs && !is_32_bit);
        match form.relative {
            _ if !has_real_segment || is_short => None,
            _ if Input::Address(address).registers() & self.loans.taken != GprSet::EMPTY => None,
            Some(at) if is_32_bit => {
                Some(Mem { displacement: at as i32, narrow: true, ..Mem::default() })
            }
            Some(at) => self.out.asm.reaches(at).then_some(form),
            None => Some(form),
        }
    }

    fn load_segment_base(&mut self, to: Gpr, segment: Segment) {
        match segment {
            Segment::Fs => self.out.asm.read_fs_base(to),
            _ => self.out.asm.load(Width::Qword, to, Mem::gs(offset_of!(Slots, gs_base))),
        }
    }

    /// As [`Self::load_input`].
    pub(super) fn load_address(&mut self, to: Gpr, address: Address, in_use: GprSet) {
        let Address { mut form, displaced, architecture, is_short } = address;
        // This is how 32-bit code reaches its thread's data, such as the stack's canary.
        if let (Some(offset), Segment::Gs, None, Architecture::Ia32) =
            (form.relative, form.segment, displaced, architecture)
        {
            self.spill(to);
            self.load_segment_base(to, form.segment);
            return self.out.asm.lea(Width::Dword, to, Mem::at(to, offset as i32));
        }
        let operands = Input::Address(address).registers();
        let taken = operands & self.loans.taken;
        // One that was borrowed comes back through `to`, if `to` is not itself an operand.
        let needs_spare = taken.iter().count() > usize::from(!(operands - taken).contains(to))
            || form.segment != Segment::Flat
            || displaced.is_some();
        let spare = if needs_spare { self.borrow(in_use.with(to) | operands) } else { to };
        let mut free = [spare, to].into_iter();
        let mut readable = |this: &mut Self, register| match this.loans.taken.contains(register) {
            true => this.readable(register, free.next().expect("an address has two registers")),
            false => register,
        };
        form.base = form.base.map(|base| readable(self, base));
        form.index = form.index.map(|(index, scale)| (readable(self, index), scale));
        self.spill(to);
        match form.relative {
            Some(constant) => self.out.asm.mov_constant(to, constant),
            None => self.out.asm.lea(Width::Qword, to, Mem { segment: Segment::Flat, ..form }),
        }
        if let Some(displaced) = displaced {
            let (register, scale) = if let Displaced::ByBitNumber(register, size) = displaced {
                (register, size)
            } else {
                (Rax, 1)
            };
            self.save(register);
            let asm = &mut self.out.asm;
            let width =
                [Width::Byte, Width::Word, Width::Dword, Width::Qword][scale.ilog2() as usize];
            asm.load(width, spare, spill_slot(register));
            if width != Width::Byte {
                asm.sign_extend(width, spare);
                asm.shift_right_signed(spare, 3 + scale.ilog2() as u8);
            }
            asm.lea(
                Width::Qword,
                to,
                Mem {
                    index: Some((spare, scale)),
                    narrow: form.narrow || architecture == Architecture::Ia32,
                    ..Mem::at(to, 0)
                },
            );
        }
        if is_short {
            self.out.asm.zero_extend_word(to, to);
        }
        if form.segment != Segment::Flat {
            self.load_segment_base(spare, form.segment);
            self.out.asm.lea(self.word(), to, Mem::sum(to, spare));
        }
    }

    /// Notes whether the current instruction will branch, or will have an effect.
    pub(super) fn capture_condition(&mut self) {
        let node = self.node();
        let (instruction, slot) = (node.instruction, Mem::gs(offset_of!(Slots, condition)));
        self.return_flags();
        match instruction.flow {
            Flow::Transaction => self.out.asm.store_u32(slot, 0),
            Flow::CountBranch | Flow::Repeat => {
                // A `loop` is tried out on a copy of its count.
                self.reload(Rcx);
                self.spill(Rcx);
                let is_loop = instruction.flow == Flow::CountBranch;
                let asm = &mut self.out.asm;
                asm.store_u32(slot, is_loop.into());
                let skip = match is_loop {
                    true => asm.short_forward(&node.short_branch_opcode()),
                    false => asm.skip_if_no_count(instruction.has_narrow_count()),
                };
                asm.store_u32(slot, (!is_loop).into());
                asm.land(skip);
            }
            _ => self.out.asm.set_if(
                instruction.move_condition().unwrap_or_else(|| instruction.condition()),
                slot,
            ),
        }
    }
}
