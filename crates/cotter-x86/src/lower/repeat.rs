//! A REP instruction as a loop, for tools that observe each iteration.

use iced_x86::{Mnemonic, OpKind};

use super::Lowering;
use crate::Gpr::Rcx;
use crate::Instruction;
use crate::asm::{Mem, Width, remove_repeat};
use crate::rseq::Section;

const EQUAL: u8 = 4;
const NOT_EQUAL: u8 = 5;

impl Lowering<'_> {
    /// Runs at most one iteration. If more are due it jumps to the instruction's own address.
    pub(super) fn one_iteration(
        &mut self,
        instruction: &Instruction,
        bytes: &[u8],
        section: Option<&Section>,
    ) {
        use Mnemonic::*;
        let narrow = [OpKind::MemorySegESI, OpKind::MemoryESEDI]
            .into_iter()
            .any(|kind| instruction.has_operand(kind));
        let mut once = bytes.to_vec();
        remove_repeat(&mut once);

        let idle = self.out.asm.skip_if_no_count(narrow);
        let busy = self.out.asm.skip();
        self.out.asm.land(idle);
        self.jump_to(instruction.end());
        self.out.asm.land(busy);

        self.relocate(instruction, &once, section);
        self.out.asm.lea(if narrow { Width::Dword } else { Width::Qword }, Rcx, Mem::at(Rcx, -1));
        let compares = matches!(
            instruction.raw.mnemonic(),
            Cmpsb | Cmpsw | Cmpsd | Cmpsq | Scasb | Scasw | Scasd | Scasq
        );
        let stop = if instruction.raw.has_repne_prefix() { EQUAL } else { NOT_EQUAL };
        let stopped = compares.then(|| self.out.asm.skip_if(stop));
        let exhausted = self.out.asm.skip_if_no_count(narrow);
        self.jump_to(instruction.address());
        stopped.into_iter().chain([exhausted]).for_each(|skip| self.out.asm.land(skip));
    }
}
