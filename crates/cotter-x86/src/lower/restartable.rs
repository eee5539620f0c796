//! Instructions within the critical section of a restartable sequence.
//!
//! When the kernel preempts a thread outside the section that its rseq area names, it clears that
//! name. So each instruction gets a section of its own, and swaps that section's descriptor in. If
//! the old name was clear, the thread was preempted since the last instruction; from then on, the
//! kernel aborts the new section. The guest's section may thus span branches and fragments.

use std::mem::offset_of;
use std::ops::Range;

use super::compare::Mismatch;
use super::exit::Stub;
use super::{ExitKind, Lowering};
use crate::Gpr::{Rcx, Rsi};
use crate::asm::{CountBranch, Mem, Width};
use crate::marks::Stage;
use crate::rseq::{DESCRIPTOR_BYTES, Section};
use crate::slots::Slots;

/// The section around one instruction.
pub(super) struct Guard {
    /// The distance in the instruction that loads the descriptor's address.
    descriptor_field: u32,
    code: Range<u64>,
    exit: usize,
    signature: u32,
}

impl Lowering<'_> {
    /// Lets `emit` write the guest's instruction, which may fault.
    #[inline]
    pub(super) fn guarded(&mut self, stage: Stage, emit: impl FnOnce(&mut Self)) {
        let section = self.node().section();
        if let Some(section) = section {
            self.open_guard(section, stage);
        }
        self.point(stage);
        emit(self);
        self.note_effects();
        if let (Some(_), Some(guard)) = (section, self.out.guards.last_mut()) {
            guard.code.end = self.out.asm.here();
        }
    }

    #[cold]
    pub(super) fn open_guard(&mut self, section: &Section, stage: Stage) {
        self.spill(Rcx);
        self.spill(Rsi);
        let site = self.point(stage);
        let exit = self.add_exit(ExitKind::Abort(section.abort), site);
        let abort = self.trampoline_to(Mismatch::Exit(exit));
        let asm = &mut self.out.asm;
        asm.load(Width::Qword, Rsi, Mem::gs(offset_of!(Slots, rseq_field)));
        asm.lea(Width::Qword, Rcx, Mem::relative(asm.here()));
        let descriptor_field = asm.offset() - 4;
        asm.exchange(Mem::at(Rsi, 0), Rcx);
        let code = asm.here()..asm.here();
        asm.count_branch_back(CountBranch::Jrcxz, abort);
        self.reload(Rcx);
        self.reload(Rsi);
        self.out.guards.push(Guard { descriptor_field, code, exit, signature: section.signature });
    }

    /// Emits each guard's descriptor, signature and stub.
    pub(super) fn guard_descriptors(&mut self) {
        while let Some(guard) = self.out.guards.pop() {
            self.out.asm.align_with_traps(DESCRIPTOR_BYTES as u64, 0);
            let descriptor = self.out.asm.here();
            self.out.aim(guard.descriptor_field, descriptor);
            let (version_and_flags, abort) = (0, descriptor + DESCRIPTOR_BYTES as u64 + 4);
            for field in
                [version_and_flags, guard.code.start, guard.code.end - guard.code.start, abort]
            {
                self.out.asm.bytes(&field.to_le_bytes());
            }
            self.out.asm.bytes(&guard.signature.to_le_bytes());
            self.stub(Stub::Exit(guard.exit));
        }
    }
}
