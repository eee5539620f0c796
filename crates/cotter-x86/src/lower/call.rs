//! Calls and returns.
//!
//! A call stays a `call` and a return a `ret`, so that the processor predicts returns. Each call
//! notes its landing pad in the thread's return cache, under the guest's return address. A return
//! goes to the pad that it finds there, and the pad checks that it is the right one.

use super::borrow::Loans;
use super::compare::Mismatch;
use super::indirect::note_branch;
use super::{Course, Lowering, SCRATCH};
use crate::Architecture::Ia32;
use crate::Gpr::{Rcx, Rsp};
use crate::asm::{Mem, Segment, Width};
use crate::marks::{Borrowed, Stage};
use crate::slots::{RETURN_ENTRIES, RETURNS};

impl Lowering<'_> {
    pub(super) fn ret(&mut self) {
        let popped = self.node().instruction.raw.stack_pointer_increment();
        self.spill(Rcx);
        self.spill(SCRATCH);
        let number = self.describe_branch();
        if self.architecture == Ia32 {
            self.out.asm.load(Width::Dword, SCRATCH, Mem::at(Rsp, 0));
            return self.return_32(number, popped);
        }
        self.out.asm.pop(SCRATCH);
        if popped != 8 {
            self.out.asm.lea(Width::Qword, Rsp, Mem::at(Rsp, popped - 8));
            return self.jump_to_register(number, SCRATCH);
        }
        note_branch(&mut self.out.asm, number);
        self.index_return_cache();
        // The push faults if the stack is read-only, where the guest's return does not.
        self.point(Stage::Returned);
        self.out.asm.push_from(Mem { segment: Segment::Gs, ..Mem::at(Rcx, RETURNS as i32) });
        self.out.asm.ret();
    }

    /// Puts in RCX the offset of the entry for the address in [`SCRATCH`].
    pub(super) fn index_return_cache(&mut self) {
        const { assert!(8 * RETURN_ENTRIES == 1 << 16) };
        self.out.asm.lea(Width::Dword, Rcx, Mem::times_8(SCRATCH));
        self.out.asm.zero_extend_word(Rcx, Rcx);
    }

    /// Surrounds the `call` that `emit` writes with what its return needs.
    pub(super) fn call_with(&mut self, course: Course, emit: impl FnOnce(&mut Self)) {
        let return_address = self.node().instruction.end();
        if self.architecture == Ia32 {
            self.begin_call_32(return_address);
            emit(self);
        } else {
            let pad_loaded = self.note_landing_pad(return_address);
            self.out.asm.mov_address(SCRATCH, return_address);
            self.point(Stage::Ready);
            emit(self);
            self.out.asm.aim_here(pad_loaded);
        }
        self.landing_pad(return_address, course != Course::Straight);
    }

    /// Puts a pad in the return cache. Returns the distance that must be aimed at it.
    pub(super) fn note_landing_pad(&mut self, return_address: u64) -> u32 {
        self.spill(SCRATCH);
        let asm = &mut self.out.asm;
        asm.lea(Width::Qword, SCRATCH, Mem::relative(asm.here()));
        let field = asm.offset() - 4;
        asm.store(Mem::gs(RETURNS + 8 * (return_address as usize % RETURN_ENTRIES)), SCRATCH);
        field
    }

    /// If the fragment `goes_on` after it, RCX stays borrowed: what follows often overwrites it.
    pub(super) fn landing_pad(&mut self, return_address: u64, goes_on: bool) {
        self.loans = Loans::of(Borrowed::IN_LOOKUP.registers);
        match self.architecture {
            Ia32 => self.leave_return_cache(),
            // The return left the pad's address where the guest expects its own.
            _ => self.out.asm.store(Mem::at(Rsp, -8), SCRATCH),
        }
        self.compare_with(SCRATCH, return_address);
        let miss = Mismatch::Routine(self.place.routines.jump_lookup);
        if goes_on {
            let retirement = self.leave_unless_matched(miss);
            self.out.retirements.push(retirement);
        } else {
            self.leave_early_unless_matched(miss, |it| it.jump_to(it.successor(return_address)));
        }
    }
}
