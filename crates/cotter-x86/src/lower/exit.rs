//! The ways out of a fragment, and the cold stubs that take them to the engine.

use std::mem::offset_of;

use super::Lowering;
use crate::asm::{Branch, Mem};
use crate::slots::{Slots, Tally, reason};
use crate::{Instruction, Service};

/// The size of a stub: a store and a jump.
pub(super) const STUB_BYTES: usize = 17;

/// Why control leaves a fragment. Addresses are the guest's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ExitKind {
    /// An unconditional jump, to be linked to an [`Entry::Jump`](super::Entry::Jump).
    Jump(u64),
    /// A conditional branch, to be linked likewise.
    Branch(u64),
    /// A call, to be linked to an [`Entry::Call`](super::Entry::Call).
    Call(u64),
    /// An indirect branch, which moves the stack pointer by this much. It has no stub: the engine
    /// needs it only to blame a target that is not canonical on the branch, as the processor does.
    Indirect(i32),
    /// The guest's code has changed.
    Stale,
    /// A restartable sequence was interrupted, and restarts here.
    Abort(u64),
    /// The guest is about to see x87 state, in which the engine must correct an address.
    X87,
}

/// One way out.
#[derive(Clone, Copy, Debug)]
pub struct Exit {
    /// What it is for.
    pub kind: ExitKind,
    /// For an exit that can be linked, the offset of its distance. For [`ExitKind::X87`], where to
    /// go on. For the others, the offset of the point that describes the guest's state.
    pub site: u16,
    /// The offset of its stub from the start of the hot code.
    pub stub: u32,
}

impl Lowering<'_> {
    /// Returns the exit's index.
    pub(super) fn add_exit(&mut self, kind: ExitKind, site: u16) -> usize {
        self.out.exits.push(Exit { kind, site, stub: 0 });
        self.out.exits.len() - 1
    }

    pub(super) fn linkable(&mut self, branch: Branch, kind: ExitKind) {
        let site = self.out.asm.patchable(branch);
        let index = self.add_exit(kind, site);
        self.out.stub_jumps.push((index, site));
    }

    pub(super) fn jump_to(&mut self, target: u64) {
        self.linkable(Branch::Jump, ExitKind::Jump(target));
    }

    pub(super) fn jump_to_stub(&mut self, index: usize) {
        let field = self.out.asm.unaimed_jump();
        self.out.stub_jumps.push((index, field));
    }

    /// Leaves with all that the engine needs in the slots, so that it takes no lock.
    pub(super) fn service(&mut self, instruction: &Instruction, service: Service, tally: Tally) {
        let reason = match service {
            Service::Syscall => reason::SYSCALL,
            Service::Syscall32 => reason::SYSCALL_32,
            Service::Emulate => reason::EMULATE,
        };
        let address = offset_of!(Slots, service_address);
        for (slot, value) in [
            (address, instruction.address() as u32),
            (address + 4, (instruction.address() >> 32) as u32),
            (offset_of!(Slots, service_length), instruction.size() as u32),
            (offset_of!(Slots, service_tally), tally),
            (offset_of!(Slots, exit), reason),
        ] {
            self.out.asm.store_u32(Mem::gs(slot), value);
        }
        self.out.asm.jump(self.place.routines.exit);
    }

    /// Emits the stubs, and aims the hot code at them.
    pub(super) fn cold_code(&mut self) {
        let has_plain_stub = |kind| !matches!(kind, ExitKind::Indirect(_) | ExitKind::Abort(_));
        let stubs = self.out.exits.iter().filter(|exit| has_plain_stub(exit.kind)).count();
        let stubs_start = self.place.cold_end - (stubs * STUB_BYTES) as u64;
        self.guard_descriptors(stubs_start);
        for index in 0..self.out.exits.len() {
            if has_plain_stub(self.out.exits[index].kind) {
                self.stub(index);
            }
        }
        debug_assert_eq!(self.out.cold.here(), self.place.cold_end);
        for &(index, field) in &self.out.stub_jumps {
            let stub = self.place.hot_start + u64::from(self.out.exits[index].stub);
            self.out.asm.aim(field.into(), usize::from(field) + 4, stub);
        }
    }

    pub(super) fn stub(&mut self, index: usize) {
        let cold = &mut self.out.cold;
        // This saturates only if the fragment does not fit, and it is then thrown away.
        self.out.exits[index].stub = cold.here().saturating_sub(self.place.hot_start) as u32;
        cold.store_u32(Mem::gs(offset_of!(Slots, exit)), self.place.first_exit + index as u32);
        cold.jump(self.place.routines.exit);
    }
}
