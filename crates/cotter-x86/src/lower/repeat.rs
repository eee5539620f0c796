//! A REP instruction as a loop, for tools that observe each iteration.

use iced_x86::Mnemonic::*;

use super::Lowering;
use crate::Gpr::Rcx;
use crate::Target;
use crate::asm::{EQUAL, Mem, NOT_EQUAL, Width, remove_repeat};

impl Lowering<'_> {
    /// Runs at most one iteration. If more are due it jumps to the instruction's own address.
    pub(super) fn one_iteration(&mut self) -> bool {
        let node = self.node();
        let (instruction, narrow) = (node.instruction, node.instruction.has_narrow_count());
        let mut once = node.long_mode_bytes().into_owned();
        remove_repeat(&mut once);
        self.pay_owed();
        self.return_everything();

        let idle = self.out.asm.skip_if_no_count(narrow);
        let busy = self.out.asm.skip();
        self.out.asm.land(idle);
        let mut finished = vec![self.out.asm.unaimed_jump(None)];
        self.out.asm.land(busy);

        self.relocate(&once);
        self.return_everything();
        let asm = &mut self.out.asm;
        asm.lea(if narrow { Width::Dword } else { Width::Qword }, Rcx, Mem::at(Rcx, -1));
        if matches!(
            instruction.raw.mnemonic(),
            Cmpsb | Cmpsw | Cmpsd | Cmpsq | Scasb | Scasw | Scasd | Scasq
        ) {
            finished.push(asm.unaimed_jump(Some(if instruction.raw.has_repne_prefix() {
                EQUAL
            } else {
                NOT_EQUAL
            })));
        }
        let exhausted = asm.skip_if_no_count(narrow);
        let more = asm.skip();
        asm.land(exhausted);
        finished.push(asm.unaimed_jump(None));
        asm.land(more);
        let again = Target { address: instruction.address(), version: node.version().repeating() };
        self.aside(|this| {
            this.steps_after(&node.steps.after, Some(again.address));
            this.jump_to(again);
        });
        finished.into_iter().for_each(|jump| self.out.asm.aim_here(jump));
        true
    }
}
