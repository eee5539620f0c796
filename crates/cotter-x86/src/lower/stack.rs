//! Pushes and pops of the guest's words.
//!
//! ESP stays in RSP. No 64-bit instruction pushes or pops four bytes, so 32-bit code gets a move,
//! which may fault, and then a change to the stack pointer.

use iced_x86::{Mnemonic, OpKind};

use super::{Lowering, SCRATCH};
use crate::Architecture::Ia32;
use crate::Gpr::{self, R8, R9, Rbp, Rsp};
use crate::analysis::Input;
use crate::asm::{Mem, Width};
use crate::marks::Stage;
use crate::{GprSet, MemoryOperand};

/// Where 32-bit code keeps a value, and an address, on the way between two places in memory.
const VALUE: Gpr = R8;
const POINTER: Gpr = R9;

impl Lowering<'_> {
    pub(super) fn word(&self) -> Width {
        if self.architecture == Ia32 { Width::Dword } else { Width::Qword }
    }

    pub(super) fn word_size(&self) -> i32 {
        self.architecture.word_size() as i32
    }

    pub(super) fn store_word(&mut self, to: Mem, from: Gpr) {
        match self.architecture {
            Ia32 => self.out.asm.store_low_half(to, from),
            _ => self.out.asm.store(to, from),
        }
    }

    pub(super) fn push(&mut self, from: Gpr) {
        if self.architecture != Ia32 {
            return self.out.asm.push(from);
        }
        self.store_word(self.on_stack(-4), from);
        self.move_stack(-4);
    }

    pub(super) fn push_constant(&mut self, value: u64) {
        if self.architecture == Ia32 {
            let top = self.on_stack(-4);
            self.out.asm.store_u32(top, value as u32);
            self.move_stack(-4);
        } else if let Ok(short) = i32::try_from(value) {
            self.out.asm.push_constant(short);
        } else {
            let literal = self.out.literal(value);
            self.out.asm.push_from(Mem::relative(literal));
        }
    }

    pub(super) fn pop(&mut self, to: Gpr) {
        if self.architecture != Ia32 {
            return self.out.asm.pop(to);
        }
        let top = self.on_stack(0);
        self.out.asm.load(Width::Dword, to, top);
        self.move_stack(4);
    }

    /// The 32-bit `push`, `pop` or `leave` that is the current instruction.
    pub(super) fn stack_operation(&mut self) {
        self.guarded(Stage::Ready, |this| match this.node().instruction.raw.mnemonic() {
            Mnemonic::Push => this.push_operand(),
            Mnemonic::Pop => this.pop_operand(),
            _ => this.leave(),
        });
    }

    fn push_operand(&mut self) {
        let raw = &self.node().instruction.raw;
        let value = match raw.op0_kind() {
            OpKind::Memory => {
                let mut source = self.explicit_operand();
                source.displacement += if source.base == Some(Rsp) { self.loans.lag } else { 0 };
                self.out.asm.load(Width::Dword, VALUE, source);
                Some(VALUE)
            }
            _ => Gpr::containing(raw.op0_register()),
        };
        let top = self.implicit_operand(self.on_stack(-4));
        match value {
            Some(register) => self.store_word(top, register),
            None => self.out.asm.store_u32(top, raw.immediate(0) as u32),
        }
        self.move_stack(-4);
    }

    fn pop_operand(&mut self) {
        let register = Gpr::containing(self.node().instruction.raw.op0_register());
        let top = self.implicit_operand(self.on_stack(0));
        self.out.asm.load(Width::Dword, register.unwrap_or(VALUE), top);
        if register.is_none() {
            let destination = self.explicit_operand();
            self.store_word(destination, VALUE);
        }
        if register != Some(Rsp) {
            self.move_stack(4);
        }
    }

    fn leave(&mut self) {
        let saved = self.implicit_operand(Mem::at(Rbp, 0));
        self.out.asm.load(Width::Dword, VALUE, saved);
        self.out.asm.lea(Width::Dword, Rsp, Mem::at(Rbp, 4));
        self.out.asm.mov(Width::Dword, Rbp, VALUE);
        self.loans.lag = 0;
    }

    /// The operand on the stack, for an access that comes next.
    fn implicit_operand(&mut self, usual: Mem) -> Mem {
        let operand = self.redirected_operand(|it| !it.is_explicit).unwrap_or(usual);
        self.point(Stage::Ready);
        operand
    }

    /// Likewise for the operand that the instruction names.
    fn explicit_operand(&mut self) -> Mem {
        let address = self.node().instruction.explicit_address().expect("it has a memory operand");
        let operand = self.redirected_operand(|it| it.is_explicit).unwrap_or_else(|| {
            self.as_operand(address).unwrap_or_else(|| {
                self.load_address(POINTER, address, GprSet::EMPTY.with(VALUE));
                Mem::at(POINTER, 0)
            })
        });
        self.point(Stage::Ready);
        operand
    }

    fn redirected_operand(&mut self, accepts: fn(&MemoryOperand) -> bool) -> Option<Mem> {
        let slot = self.redirection(accepts)?;
        self.load_input(SCRATCH, Input::Slot(slot), GprSet::EMPTY.with(VALUE));
        Some(Mem::at(SCRATCH, 0))
    }
}
