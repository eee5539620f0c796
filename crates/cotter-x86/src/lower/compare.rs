//! Testing for equality without changing the flags.
//!
//! Only `loop` and `jrcxz` can, and their reach is short. `loop` falls through on a match, which
//! spares a taken branch, but Intel's processors run it slowly.

use super::Lowering;
use super::exit::Stub;
use crate::Gpr::{self, Rcx};
use crate::Vendor;
use crate::asm::{CountBranch, JMP_REL8, Mem, Width};
use crate::patch::Patch;

/// Where a failed test goes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Mismatch {
    Routine(u64),
    /// The stub of the exit with this index.
    Exit(usize),
}

impl Lowering<'_> {
    /// The value of RCX that [`Self::leave_unless_matched`] takes for a match.
    pub(super) fn matched(&self) -> u64 {
        crate::table::matched(self.place.vendor)
    }

    /// What must be added to `value` to give [`Self::matched`], if a displacement can hold it.
    pub(super) fn short_bias(&self, value: u64) -> Option<i32> {
        let bias = self.matched().wrapping_sub(value);
        if self.word() == Width::Dword {
            Some(bias as i32)
        } else {
            i32::try_from(bias as i64).ok()
        }
    }

    /// Makes RCX tell whether `register` has `value`. It may be RCX only if the bias is short.
    #[inline]
    pub(super) fn compare_with(&mut self, register: Gpr, value: u64) {
        if let Some(bias) = self.short_bias(value) {
            self.out.asm.lea(self.word(), Rcx, Mem::at(register, bias));
        } else {
            self.out.asm.mov_constant(Rcx, self.matched().wrapping_sub(value));
            self.out.asm.lea(Width::Qword, Rcx, Mem::sum(register, Rcx));
        }
    }

    fn jump_on(&mut self, mismatch: Mismatch) {
        self.trampoline = Some((mismatch, self.out.asm.offset()));
        match mismatch {
            Mismatch::Routine(address) => self.out.asm.jump(address),
            Mismatch::Exit(index) => self.jump_to_stub(None, Stub::Exit(index)),
        }
    }

    /// As [`Self::leave_unless_matched`], before a few bytes of code that end in a jump. On AMD the
    /// way to `mismatch` then lies behind them, where it costs nothing.
    #[inline]
    pub(super) fn leave_early_unless_matched(
        &mut self,
        mismatch: Mismatch,
        rest: impl FnOnce(&mut Self),
    ) {
        if self.place.vendor == Vendor::Intel {
            self.leave_unless_matched(mismatch);
            return rest(self);
        }
        let unmatched = self.out.asm.short_forward(&[CountBranch::Loop as u8]);
        rest(self);
        self.out.asm.land(unmatched);
        self.jump_on(mismatch);
    }

    /// The offset of a jump to `mismatch` that a short branch can reach from here.
    pub(super) fn trampoline_to(&mut self, mismatch: Mismatch) -> u32 {
        match self.trampoline {
            Some((to, offset)) if to == mismatch && self.out.asm.offset() - offset <= 126 => offset,
            _ => {
                self.out.asm.nop_around_jump();
                let offset = self.out.asm.offset();
                self.jump_on(mismatch);
                offset
            }
        }
    }

    /// Goes to `mismatch` unless RCX is [`Self::matched`]. Returns a patch that makes it always go.
    pub(super) fn leave_unless_matched(&mut self, mismatch: Mismatch) -> Patch {
        match self.place.vendor {
            Vendor::Amd => {
                let trampoline = self.trampoline_to(mismatch);
                self.out.asm.count_branch_back(CountBranch::Loop, trampoline);
                Patch::new(self.out.asm.here() - 2, &[JMP_REL8])
            }
            Vendor::Intel => {
                let matched = self.out.asm.skip_if_no_count(false);
                let never_skip = Patch::new(self.out.asm.here() - 1, &[0]);
                self.jump_on(mismatch);
                self.out.asm.land(matched);
                never_skip
            }
        }
    }
}
