//! The instructions that go on to the next one.

use super::prefixes::{ADDRESS_SIZE_PREFIX, CS_PREFIX};
use super::{Assembler, Mem, Width};
use crate::Gpr;

impl Assembler {
    /// Loads and zero-extends.
    #[inline(always)]
    pub fn load(&mut self, width: Width, to: Gpr, from: Mem) {
        match width {
            Width::Byte => self.with_memory(Width::Dword, &[0x0f, 0xb6], to as u8, from),
            Width::Word => self.with_memory(Width::Dword, &[0x0f, 0xb7], to as u8, from),
            _ => self.with_memory(width, &[0x8b], to as u8, from),
        }
    }

    #[inline(always)]
    pub fn store(&mut self, to: Mem, from: Gpr) {
        self.with_memory(Width::Qword, &[0x89], from as u8, to);
    }

    #[inline(always)]
    pub fn store_u32(&mut self, to: Mem, value: u32) {
        self.with_immediate(Width::Dword, &[0xc7], 0, to, &value.to_le_bytes());
    }

    /// Stores a constant in a slot, in two halves.
    pub fn store_u64(&mut self, slot: usize, value: u64) {
        self.store_u32(Mem::gs(slot), value as u32);
        self.store_u32(Mem::gs(slot + 4), (value >> 32) as u32);
    }

    #[inline(always)]
    pub fn store_low_half(&mut self, to: Mem, from: Gpr) {
        self.with_memory(Width::Dword, &[0x89], from as u8, to);
    }

    #[inline(always)]
    pub fn lea(&mut self, width: Width, to: Gpr, address: Mem) {
        self.with_memory(width, &[0x8d], to as u8, address);
    }

    #[inline(always)]
    pub fn mov(&mut self, width: Width, to: Gpr, from: Gpr) {
        self.with_register(width, &[0x8b], to as u8, from);
    }

    #[inline(always)]
    pub fn zero_extend_word(&mut self, to: Gpr, from: Gpr) {
        self.with_register(Width::Dword, &[0x0f, 0xb7], to as u8, from);
    }

    /// Leaves the flags alone, even for zero.
    #[inline(always)]
    pub fn mov_constant(&mut self, to: Gpr, value: u64) {
        match u32::try_from(value) {
            Ok(narrow) => self.within_opcode(Width::Dword, 0xb8, to, &narrow.to_le_bytes()),
            Err(_) => self.within_opcode(Width::Qword, 0xb8, to, &value.to_le_bytes()),
        }
    }

    /// As [`Self::mov_constant`], but shorter for an address nearby.
    pub fn mov_address(&mut self, to: Gpr, address: u64) {
        match address > u32::MAX.into() && self.reaches(address) {
            true => self.lea(Width::Qword, to, Mem::relative(address)),
            false => self.mov_constant(to, address),
        }
    }

    pub fn exchange(&mut self, mem: Mem, register: Gpr) {
        self.with_memory(Width::Qword, &[0x87], register as u8, mem);
    }

    /// Overwrites every arithmetic flag.
    pub fn add(&mut self, width: Width, mem: Mem, amount: i32) {
        match i8::try_from(amount) {
            Ok(small) => self.with_immediate(width, &[0x83], 0, mem, &small.to_le_bytes()),
            Err(_) => self.with_immediate(width, &[0x81], 0, mem, &amount.to_le_bytes()),
        }
    }

    pub fn add_constant(&mut self, width: Width, to: Gpr, amount: i32) {
        let short = i8::try_from(amount).is_ok();
        self.with_register(width, &[if short { 0x83 } else { 0x81 }], 0, to);
        self.bytes(&amount.to_le_bytes()[..if short { 1 } else { 4 }]);
    }

    /// Makes the next instruction atomic.
    pub fn lock(&mut self) {
        self.bytes(&[0xf0]);
    }

    pub fn compare(&mut self, a: Gpr, b: Gpr) {
        self.with_register(Width::Qword, &[0x3b], a as u8, b);
    }

    pub fn test(&mut self, register: Gpr) {
        self.with_register(Width::Qword, &[0x85], register as u8, register);
    }

    pub fn test_byte(&mut self, mem: Mem) {
        self.with_immediate(Width::Byte, &[0x80], 7, mem, &[0]);
    }

    pub fn not(&mut self, register: Gpr) {
        self.with_register(Width::Qword, &[0xf7], 2, register);
    }

    pub fn sign_extend(&mut self, width: Width, register: Gpr) {
        match width {
            Width::Qword => {}
            Width::Dword => self.with_register(Width::Qword, &[0x63], register as u8, register),
            _ => self.with_register(Width::Qword, &[0x0f, 0xbf], register as u8, register),
        }
    }

    pub fn shift_right_signed(&mut self, register: Gpr, count: u8) {
        self.with_register(Width::Qword, &[0xc1], 7, register);
        self.bytes(&[count]);
    }

    pub fn set_if(&mut self, condition: u8, byte: Mem) {
        self.with_memory(Width::Byte, &[0x0f, 0x90 | condition], 0, byte);
    }

    /// `lahf` and `seto al`.
    pub fn flags_to_rax(&mut self) {
        self.bytes(&[0x9f, 0x0f, 0x90, 0xc0]);
    }

    /// `add al, 127`, which overflows if AL is 1, and `sahf`.
    pub fn flags_from_rax(&mut self) {
        self.bytes(&[0x04, 0x7f, 0x9e]);
    }

    /// In the legacy encoding, which leaves the upper half of the register alone.
    pub fn move_vector(&mut self, number: u8, slot: Mem, is_store: bool) {
        self.with_memory(Width::Dword, &[0x0f, 0x28 | u8::from(is_store)], number, slot);
    }

    pub fn load_mxcsr(&mut self, from: Mem) {
        self.with_memory(Width::Dword, &[0x0f, 0xae], 2, from);
    }

    pub fn store_mxcsr(&mut self, to: Mem) {
        self.with_memory(Width::Dword, &[0x0f, 0xae], 3, to);
    }

    pub fn push(&mut self, from: Gpr) {
        self.within_opcode(Width::Dword, 0x50, from, &[]);
    }

    pub fn push_constant(&mut self, value: i32) {
        self.bytes(&[0x68]);
        self.bytes(&value.to_le_bytes());
    }

    pub fn read_fs_base(&mut self, to: Gpr) {
        self.bytes(&[0xf3]);
        self.with_register(Width::Qword, &[0x0f, 0xae], 0, to);
    }

    pub fn write_fs_base(&mut self, from: Gpr) {
        self.bytes(&[0xf3]);
        self.with_register(Width::Qword, &[0x0f, 0xae], 2, from);
    }

    /// `fnstenv`, which also masks x87 exceptions.
    pub fn store_x87_environment(&mut self, to: Mem) {
        self.with_memory(Width::Dword, &[0xd9], 6, to);
    }

    pub fn load_x87_environment(&mut self, from: Mem) {
        self.with_memory(Width::Dword, &[0xd9], 4, from);
    }

    #[inline(always)]
    pub fn pop(&mut self, to: Gpr) {
        self.within_opcode(Width::Dword, 0x58, to, &[]);
    }

    #[inline(always)]
    pub fn push_from(&mut self, mem: Mem) {
        self.with_memory(Width::Dword, &[0xff], 6, mem);
    }

    /// Lengthens the next instruction by a byte.
    pub fn idle_prefix(&mut self) {
        self.bytes(&[CS_PREFIX]);
    }

    /// Makes the next instruction's addresses wrap at 32 bits.
    pub fn narrow_addresses(&mut self) {
        self.bytes(&[ADDRESS_SIZE_PREFIX]);
    }

    pub fn nop(&mut self) {
        self.bytes(&[0x90]);
    }

    pub fn syscall(&mut self) {
        self.bytes(&[0x0f, 0x05]);
    }
}
