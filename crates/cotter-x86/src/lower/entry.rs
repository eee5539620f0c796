//! The ways into a fragment.
//!
//! Between fragments the guest's state is exact, but for [`SCRATCH`]. Each way in runs on into the
//! next, so all lie at fixed distances before the fragment's body.

use super::Lowering;
use super::borrow::spill_slot;
use crate::Architecture;
use crate::Gpr::{self, Rcx, Rsp};
use crate::asm::{Mem, Width};

/// The register that compilers use least. Its guest value waits in its slot whenever control passes
/// between fragments, so the translation of a branch has it for nothing.
pub const SCRATCH: Gpr = Gpr::R11;

/// How far before the body a call comes in. It has a cache address on top of the stack, and the
/// guest's return address in [`SCRATCH`]. A 32-bit one has its stack in [`KEPT_STACK`](super::KEPT_STACK).
pub const CALL_ENTRY: u64 = 4;
/// How far before the body a call through the [table](crate::table) comes in, with RCX borrowed too.
/// A profiled trace lacks this way in.
pub const TABLE_CALL_ENTRY: u64 = CALL_ENTRY + 9;

const LOOP_ALIGNMENT: u64 = 64;
const PATH_ALIGNMENT: u64 = 16;

impl Lowering<'_> {
    pub(super) fn prologue(&mut self) {
        if self.body.is_profiled {
            self.hot_stub();
        } else {
            match self.is_loop() {
                true => self.out.asm.align_with_traps(LOOP_ALIGNMENT, TABLE_CALL_ENTRY),
                false => self.out.asm.align_with_traps(PATH_ALIGNMENT, 0),
            }
            self.out.asm.load(Width::Qword, Rcx, spill_slot(Rcx));
        }
        self.finish_call();
        self.out.body = self.out.asm.offset();
    }

    /// Makes the stack what the guest's own call would have left.
    #[inline]
    pub(super) fn finish_call(&mut self) {
        match self.architecture {
            Architecture::Ia32 => self.leave_return_cache(),
            Architecture::X86_64 => self.out.asm.store(Mem::at(Rsp, 0), SCRATCH),
        }
    }

    /// Whether the path goes back to its start.
    fn is_loop(&self) -> bool {
        let start = Some(self.nodes[0].instruction.address());
        self.nodes
            .iter()
            .any(|node| !node.instruction.is_call() && node.instruction.direct_target() == start)
    }
}
