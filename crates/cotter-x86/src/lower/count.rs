//! Counting a block with a single increment, at its cheapest spot.
//!
//! The spot is free to choose because the side table corrects the count of an unfinished block.

use super::{Body, Lowering};
use crate::asm::{Mem, Width};
use crate::slots::{TALLIES, Tally};
use crate::{Gpr, Instruction};

/// What the increment may destroy, given the instruction that follows it. The cheapest is first.
#[derive(Clone, Copy)]
pub(super) enum Method {
    DeadFlags,
    DeadRegister(Gpr),
    /// The register is dead unless the instruction faults, so it is saved but not restored.
    DyingRegister(Gpr),
    LiveRegister,
}

/// Before which of the block's instructions to count it, and how.
pub(super) fn plan(block: &[Instruction], tally: Tally, body: &Body) -> Option<(usize, Method)> {
    if tally == 0 {
        return None;
    }
    let mut best = (0, Method::LiveRegister);
    // A restartable sequence can stop before any instruction, so nothing in it is dead.
    if !body.sections.is_empty() {
        return Some(best);
    }
    for (index, instruction) in block.iter().enumerate() {
        if instruction.kills_flags() {
            return Some((index, Method::DeadFlags));
        }
        // Relocating these may borrow registers, which must then hold the guest's values.
        if instruction.uses_gs() || instruction.raw.is_ip_rel_memory_operand() {
            continue;
        }
        best = match (instruction.killed_register(), best.1) {
            (_, Method::DeadRegister(_)) | (None, _) => best,
            (Some((register, false)), _) => (index, Method::DeadRegister(register)),
            (Some((register, true)), _) => (index, Method::DyingRegister(register)),
        };
    }
    Some(best)
}

impl Lowering<'_> {
    pub(super) fn count(&mut self, tally: Tally, method: Method) {
        let slot = Mem::gs(TALLIES + 8 * tally as usize);
        match method {
            Method::DeadFlags => self.out.asm.add_one(slot),
            Method::DeadRegister(register) => self.increment_through(register, slot),
            Method::DyingRegister(register) => {
                self.spill(register);
                self.increment_through(register, slot);
            }
            Method::LiveRegister => {
                self.spill(Gpr::Rcx);
                self.increment_through(Gpr::Rcx, slot);
                self.reload(Gpr::Rcx);
            }
        }
        self.out.marks.block_counted(tally);
        if matches!(method, Method::DeadFlags | Method::DeadRegister(_)) {
            // The state is incomplete until the instruction has run, so it gets no point.
            self.start = self.out.asm.offset();
        }
    }

    fn increment_through(&mut self, register: Gpr, slot: Mem) {
        self.out.asm.load(Width::Qword, register, slot);
        self.out.asm.lea(Width::Qword, register, Mem::at(register, 1));
        self.out.asm.store(slot, register);
    }
}
