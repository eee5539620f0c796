//! System calls that cached code makes itself, since they are of no concern to the engine or the tool.

use std::mem::offset_of;

use super::{Lowering, SCRATCH};
use crate::Gpr::{Rax, Rcx};
use crate::GprSet;
use crate::asm::{Mem, Width};
use crate::slots::Slots;

impl Lowering<'_> {
    /// Makes the call and leaves the fragment, if the thread's list has the call's number.
    pub(super) fn try_direct_call(&mut self) {
        let node = self.node();
        // A signal that waits for an observed instruction steps over it, and the call would show that.
        if self.body.is_profiled
            || self.has_steps
            || node.section().is_some()
            || node.version().is_resumed()
        {
            return;
        }
        self.settle_up(GprSet::EMPTY);
        self.spill(SCRATCH);
        self.spill(Rcx);
        let asm = &mut self.out.asm;
        asm.load(Width::Qword, SCRATCH, Mem::gs(offset_of!(Slots, direct_calls)));
        asm.zero_extend_word(Rcx, Rax);
        asm.load(Width::Byte, Rcx, Mem::sum(SCRATCH, Rcx));
        let unlisted = asm.skip_if_no_count(false);
        self.point(crate::marks::Stage::Ready);
        self.aside(|this| {
            let next = node.instruction.end();
            this.out.asm.syscall();
            this.out.asm.mov_address(Rcx, next);
            this.overwrote(GprSet::EMPTY.with(Rcx).with(SCRATCH));
            this.jump_to(this.successor(next));
        });
        self.out.asm.land(unlisted);
    }
}
