//! Recording how a trace runs, until it is hot enough to be worth a second translation.

use std::mem::offset_of;
use std::sync::atomic::{AtomicI32, AtomicU64};

use super::borrow::spill_slot;
use super::compare::Mismatch;
use super::exit::Stub;
use super::{ExitKind, Lowering, TARGET};
use crate::Gpr::Rcx;
use crate::asm::{CountBranch, EQUAL, Mem, Width};

/// What a trace records. Threads race on it, so it is only a guide.
#[repr(C)]
pub struct Profile {
    /// Each counts down as a block runs. After those of the blocks comes one for falling out of the
    /// last. When the first reaches zero, the trace leaves by [`ExitKind::Hot`].
    pub countdowns: [AtomicI32; 4],
    /// The last targets of its indirect jump or call. A trace with none has no room for these.
    pub targets: [AtomicU64; 3],
}

impl Lowering<'_> {
    /// `block` may be the one after the last.
    pub(super) fn probe(&mut self, block: u8) {
        let countdown = Mem::relative(self.place.profile + 4 * u64::from(block));
        self.out.profile_size = self.out.profile_size.max(offset_of!(Profile, targets));
        let hot = (block == 0).then(|| self.add_exit(ExitKind::Hot, 0));
        let resume = |this: &mut Self| {
            hot.inspect(|&exit| this.out.exits[exit].site = this.out.asm.offset())
        };
        if self.loans.flags_are_free() {
            self.borrow_flags();
            self.out.asm.add(Width::Dword, countdown, -1);
            hot.inspect(|&exit| self.jump_to_stub(Some(EQUAL), Stub::Exit(exit)));
            resume(self);
            return;
        }
        self.with_rcx(|this| {
            let trampoline = hot.map(|exit| this.trampoline_to(Mismatch::Exit(exit)));
            let asm = &mut this.out.asm;
            asm.load(Width::Dword, Rcx, countdown);
            asm.lea(Width::Dword, Rcx, Mem::at(Rcx, -1));
            asm.store_low_half(countdown, Rcx);
            trampoline.inspect(|&trampoline| asm.count_branch_back(CountBranch::Jrcxz, trampoline));
            resume(this);
        });
    }

    /// Lends RCX to `emit` alone. That is quicker to translate than to find a register to keep.
    pub(super) fn with_rcx(&mut self, emit: impl FnOnce(&mut Self)) {
        let is_free = self.loans.taken.contains(Rcx);
        if !is_free {
            self.out.asm.store(spill_slot(Rcx), Rcx);
        }
        emit(self);
        if !is_free {
            self.out.asm.load(Width::Qword, Rcx, spill_slot(Rcx));
        }
    }

    /// The target is in its register, and RCX is free.
    pub(super) fn record_target(&mut self) {
        if self.body.is_profiled {
            self.out.profile_size = size_of::<Profile>();
            let sample = |index: usize| {
                Mem::relative(
                    self.place.profile + (offset_of!(Profile, targets) + 8 * index) as u64,
                )
            };
            for index in [1, 0] {
                self.out.asm.load(Width::Qword, Rcx, sample(index));
                self.out.asm.store(sample(index + 1), Rcx);
            }
            self.out.asm.store(sample(0), TARGET);
        }
    }
}
