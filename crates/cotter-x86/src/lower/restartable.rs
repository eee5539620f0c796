//! Instructions within the critical section of a restartable sequence.
//!
//! When the kernel preempts a thread outside the section that its rseq area names, it clears that
//! name. So each instruction gets a section of its own, and swaps that section's descriptor in. If
//! the old name was clear, the thread was preempted since the last instruction; from then on, the
//! kernel aborts the new section. The guest's section may thus span branches and fragments.

use std::mem::offset_of;
use std::ops::Range;

use super::compare::Mismatch;
use super::exit::{STUB_BYTES, Stub};
use super::{ExitKind, Lowering};
use crate::Gpr::{Rcx, Rsi};
use crate::asm::{CountBranch, Mem, Width};
use crate::marks::Stage;
use crate::rseq::{DESCRIPTOR_BYTES, Section};
use crate::slots::Slots;

/// A descriptor, then a signature and a stub, padded to keep the next descriptor aligned.
const GUARD_BYTES: usize = (DESCRIPTOR_BYTES + 4 + STUB_BYTES).next_multiple_of(DESCRIPTOR_BYTES);

/// The section around one instruction.
pub(super) struct Guard {
    /// The end of the instruction that loads the descriptor's address.
    descriptor_loaded: usize,
    code: Range<u64>,
    exit: usize,
    signature: u32,
}

impl Lowering<'_> {
    /// Lets `emit` write the guest's instruction, which may fault.
    #[inline]
    pub(super) fn guarded(&mut self, stage: Stage, emit: impl FnOnce(&mut Self)) {
        let section = self.node().section;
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
        let descriptor_loaded = asm.offset() as usize;
        asm.exchange(Mem::at(Rsi, 0), Rcx);
        let code = asm.here()..asm.here();
        asm.count_branch_back(CountBranch::Jrcxz, abort);
        self.reload(Rcx);
        self.reload(Rsi);
        self.out.guards.push(Guard { descriptor_loaded, code, exit, signature: section.signature });
    }

    /// Starts the cold code with the guards' descriptors and stubs, so that they stop at `end`.
    pub(super) fn guard_descriptors(&mut self, end: u64) {
        if self.out.guards.is_empty() {
            return self.out.cold.restart(end);
        }
        let alignment = DESCRIPTOR_BYTES as u64;
        let size = (self.out.guards.len() * GUARD_BYTES) as u64;
        self.out.cold.restart(end - end % alignment - size);
        for guard in std::mem::take(&mut self.out.guards) {
            let descriptor = self.out.cold.here();
            self.out.asm.aim(guard.descriptor_loaded - 4, guard.descriptor_loaded, descriptor);
            let (version_and_flags, abort) = (0, descriptor + alignment + 4);
            for field in
                [version_and_flags, guard.code.start, guard.code.end - guard.code.start, abort]
            {
                self.out.cold.bytes(&field.to_le_bytes());
            }
            self.out.cold.bytes(&guard.signature.to_le_bytes());
            self.stub(Stub::Exit(guard.exit));
            self.out.cold.align_with_traps(alignment);
        }
        self.out.cold.bytes(&[0; DESCRIPTOR_BYTES][..(end % alignment) as usize]);
    }
}
