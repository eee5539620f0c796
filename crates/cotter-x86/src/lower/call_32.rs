//! The calls and returns of 32-bit code.
//!
//! A real `call` or `ret` moves eight bytes, so it cannot use the guest's stack. RSP points into the
//! return cache for that one instruction: the call writes its landing pad there, and the return
//! reads it.

use std::mem::offset_of;

use super::Lowering;
use super::indirect::note_branch;
use crate::Gpr::{self, R8, Rcx, Rsp};
use crate::asm::{Mem, Width};
use crate::marks::Stage;
use crate::slots::{RETURN_ENTRIES, RETURNS, Slots};

/// Has the guest's stack pointer meanwhile.
pub const KEPT_STACK: Gpr = R8;

impl Lowering<'_> {
    /// All that comes before the `call` instruction.
    pub(super) fn begin_call_32(&mut self, return_address: u64) {
        self.point(Stage::Ready);
        self.out.asm.store_u32(Mem::at(Rsp, -4), return_address as u32);
        self.stand_above_entry(return_address, -4);
    }

    /// Makes the next `call` write the entry for `return_address`. The guest's stack moves by `change`.
    pub(super) fn stand_above_entry(&mut self, return_address: u64, change: i32) {
        let entry = 8 * (return_address as usize % RETURN_ENTRIES);
        self.enter_return_cache(change, Mem::at(Rsp, entry as i32 + 8));
    }

    /// The target is in [`SCRATCH`](super::SCRATCH), and still on the stack.
    pub(super) fn return_32(&mut self, branch: u32, popped: i32) {
        note_branch(&mut self.out.asm, branch);
        self.index_return_cache();
        self.enter_return_cache(popped, Mem::sum(Rsp, Rcx));
        self.out.asm.ret();
    }

    /// `place` has RSP for the start of the return cache.
    fn enter_return_cache(&mut self, stack_change: i32, place: Mem) {
        let asm = &mut self.out.asm;
        asm.lea(Width::Dword, KEPT_STACK, Mem::at(Rsp, stack_change));
        asm.load(Width::Qword, Rsp, Mem::gs(offset_of!(Slots, this)));
        let displacement = place.displacement + RETURNS as i32;
        asm.lea(Width::Qword, Rsp, Mem { displacement, ..place });
    }

    /// This is as long as the store with which a 64-bit call comes in.
    pub(super) fn leave_return_cache(&mut self) {
        self.out.asm.idle_prefix();
        self.out.asm.mov(Width::Dword, Rsp, KEPT_STACK);
    }
}
