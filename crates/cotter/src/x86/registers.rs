//! A guest thread's registers, while the engine has control.

use std::ops::{Index, IndexMut};

use cotter_x86::Gpr;
use cotter_x86::analysis::CONTEXT_GPRS;

use super::vector::VectorState;

/// Bits of RFLAGS.
pub mod flag {
    pub const CARRY: u64 = 1;
    pub const ZERO: u64 = 1 << 6;
    pub const TRAP: u64 = 1 << 8;
    pub const DIRECTION: u64 = 1 << 10;
    pub const OVERFLOW: u64 = 1 << 11;
    pub const RESUME: u64 = 1 << 16;
    pub const ALIGNMENT_CHECK: u64 = 1 << 18;
    /// Those that are always set for a program: interrupts, and bit 1.
    pub const FIXED: u64 = 0x202;
    /// Those that a signal handler may change in its context.
    pub const EDITABLE: u64 = 0x4_0dd5;
    /// Those that `popf` changes: also the nested task's, and the one that tells of CPUID.
    pub const POPPED: u64 = EDITABLE | 1 << 14 | 1 << 21;
}

/// A thread's registers. Index it with a [`Gpr`] for the general-purpose ones.
#[derive(Clone)]
#[repr(C)]
pub struct Registers {
    pub(crate) gprs: [u64; 16],
    pub(crate) rip: u64,
    pub(crate) flags: u64,
    pub(crate) fs_base: u64,
    pub(crate) gs_base: u64,
    /// A 32-bit guest's, by the numbers of their registers.
    pub(crate) selectors: [u16; 6],
    pub(crate) vectors: VectorState,
}

const _: () = assert!(std::mem::offset_of!(Registers, gprs) == CONTEXT_GPRS);

/// The state in which the kernel starts a program, but for RIP and RSP.
impl Default for Registers {
    fn default() -> Self {
        let mut registers = Self {
            gprs: [0; 16],
            rip: 0,
            flags: flag::FIXED,
            fs_base: 0,
            gs_base: 0,
            selectors: [0; 6],
            vectors: VectorState::initial(),
        };
        if super::is_32_bit() {
            registers.flatten_segments();
        }
        registers
    }
}

impl Registers {
    /// Drops what a 32-bit guest's registers cannot hold. Its cached code counts on that.
    #[inline]
    pub(crate) fn fit_architecture(&mut self) {
        if super::is_32_bit() {
            let (own, spare) = self.gprs.split_at_mut(8);
            own.iter_mut().chain([&mut self.rip]).for_each(|it| *it &= u64::from(u32::MAX));
            spare.fill(0);
        }
    }
}

impl Index<Gpr> for Registers {
    type Output = u64;

    #[inline]
    fn index(&self, register: Gpr) -> &u64 {
        &self.gprs[register as usize]
    }
}

impl IndexMut<Gpr> for Registers {
    #[inline]
    fn index_mut(&mut self, register: Gpr) -> &mut u64 {
        &mut self.gprs[register as usize]
    }
}
