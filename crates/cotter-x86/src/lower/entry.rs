//! The ways into a fragment.

use super::Lowering;
use super::borrow::Loans;
use super::compare::Mismatch;
use crate::asm::{Mem, Width};
use crate::patch::Patch;
use crate::{Gpr, GprSet, Target};

/// Holds the guest's target during an indirect branch.
pub const TARGET: Gpr = Gpr::Rsi;
/// Holds the guest's return address during a call.
pub const RETURN_ADDRESS: Gpr = Gpr::Rax;

const LOOP_ALIGNMENT: u64 = 64;

/// How control arrives, which decides what state it arrives in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Entry {
    /// With the guest's exact state.
    Jump,
    /// With a cache address on top of the stack, to be replaced by [`RETURN_ADDRESS`].
    Call,
    /// From a table, and so perhaps wrongly: the true target is in [`TARGET`].
    IndirectJump,
    /// Both of those.
    IndirectCall,
}

impl Entry {
    /// Every kind.
    pub const ALL: [Self; 4] = [Self::Jump, Self::Call, Self::IndirectJump, Self::IndirectCall];

    /// Whether the top of the stack is yet to be replaced.
    pub fn is_call(self) -> bool {
        matches!(self, Self::Call | Self::IndirectCall)
    }

    /// Whether the target is in [`TARGET`].
    pub fn is_indirect(self) -> bool {
        matches!(self, Self::IndirectJump | Self::IndirectCall)
    }

    /// The registers whose guest values are in their spill slots.
    pub fn spilled(self) -> GprSet {
        let mut spilled = GprSet::default();
        if self.is_indirect() {
            spilled = spilled.with(Gpr::Rcx).with(TARGET);
        }
        if self.is_call() { spilled.with(RETURN_ADDRESS) } else { spilled }
    }
}

impl Lowering<'_> {
    /// Gets from the state of `entry` to the guest's.
    pub(super) fn prologue(&mut self, target: Target, entry: Entry) {
        self.loans = Loans::of(entry.spilled());
        if !self.body.is_profiled
            && !self.nodes.is_empty()
            && (entry != Entry::Jump || self.is_loop())
        {
            self.out.asm.align_with_traps(if entry == Entry::Jump { LOOP_ALIGNMENT } else { 16 });
        }
        if entry.is_indirect() {
            let routines = self.place.routines;
            let miss = if entry.is_call() { routines.call_miss } else { routines.jump_miss };
            self.plant_trampoline(Mismatch::Routine(miss));
            self.out.entries.push((entry, self.out.asm.offset()));
            self.out.retirement = Some(self.check_target(target.key(), miss));
            self.return_all_but(GprSet::EMPTY.with(RETURN_ADDRESS));
        }
        if entry.is_call() {
            self.out.entries.push((Entry::Call, self.out.asm.offset()));
            self.out.asm.store(Mem::at(Gpr::Rsp, 0), RETURN_ADDRESS);
            self.reload(RETURN_ADDRESS);
        }
        if !self.body.is_profiled && self.is_loop() {
            self.out.asm.align(LOOP_ALIGNMENT);
        }
        // Control can also join here, with nothing in the slots.
        self.loans = Loans::default();
        if !self.nodes.is_empty() {
            self.out.entries.push((Entry::Jump, self.out.asm.offset()));
        }
    }

    /// Goes to `miss` unless the indirect branch was to `address`.
    pub(super) fn check_target(&mut self, address: u64, miss: u64) -> Patch {
        self.add_to_rcx(TARGET, self.matched().wrapping_sub(address));
        self.leave_unless_matched(Mismatch::Routine(miss))
    }

    /// Sets RCX to `from` plus a constant. `from` may be RCX only if the constant is short.
    pub(super) fn add_to_rcx(&mut self, from: Gpr, constant: u64) {
        if let Ok(short) = i32::try_from(constant as i64) {
            self.out.asm.lea(Width::Qword, Gpr::Rcx, Mem::at(from, short));
        } else {
            self.out.asm.mov_constant(Gpr::Rcx, constant);
            self.out.asm.lea(Width::Qword, Gpr::Rcx, Mem::sum(from, Gpr::Rcx));
        }
    }

    /// Whether the path ends by going back to its start.
    fn is_loop(&self) -> bool {
        let start = self.nodes.first().map(|node| node.instruction.address());
        self.nodes
            .iter()
            .any(|node| !node.instruction.is_call() && node.instruction.direct_target() == start)
    }
}
