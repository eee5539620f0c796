//! A guest thread's registers, while the engine has control.

use std::ops::{Index, IndexMut};

use cotter_x86::Gpr;

use super::vector::VectorState;

/// Bits of RFLAGS.
pub mod flag {
    pub const TRAP: u64 = 1 << 8;
    pub const DIRECTION: u64 = 1 << 10;
    pub const RESUME: u64 = 1 << 16;
    pub const ALIGNMENT_CHECK: u64 = 1 << 18;
    /// Those that are always set for a program: interrupts, and bit 1.
    pub const FIXED: u64 = 0x202;
    /// Those that a signal handler may change in its context.
    pub const EDITABLE: u64 = 0x4_0dd5;
}

#[derive(Clone)]
#[repr(C)]
pub struct Context {
    pub vectors: VectorState,
    pub gprs: [u64; 16],
    pub rip: u64,
    pub flags: u64,
    pub fs_base: u64,
}

impl Context {
    /// The state in which the kernel starts a program.
    pub fn at_entry(rip: u64, stack_pointer: u64) -> Self {
        let vectors = VectorState::initial();
        let mut context = Self { vectors, gprs: [0; 16], rip, flags: flag::FIXED, fs_base: 0 };
        context[Gpr::Rsp] = stack_pointer;
        context
    }

    pub fn set_editable_flags(&mut self, flags: u64) {
        self.flags = self.flags & !flag::EDITABLE | flags & flag::EDITABLE;
    }
}

impl Index<Gpr> for Context {
    type Output = u64;

    fn index(&self, register: Gpr) -> &u64 {
        &self.gprs[register as usize]
    }
}

impl IndexMut<Gpr> for Context {
    fn index_mut(&mut self, register: Gpr) -> &mut u64 {
        &mut self.gprs[register as usize]
    }
}
