//! The ways out of a fragment, and the stubs that take them to the engine.

use std::mem::offset_of;

use super::{Lowering, SCRATCH};

use crate::asm::{Branch, Mem};
use crate::slots::{ServiceDetails, Slots, reason};
use crate::{GprSet, Service, Target, Version};

/// Why control leaves a fragment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ExitKind {
    /// An unconditional jump, to be linked to its target's body.
    Jump(Target),
    /// A conditional branch, to be linked likewise.
    Branch(Target),
    /// A call, to be linked to its target's [`CALL_ENTRY`](super::CALL_ENTRY).
    Call(Target),
    /// An indirect branch, which moves the stack pointer by this much and leads to this version. It
    /// has no stub. The engine also needs it to blame a target that is not canonical on the branch.
    Indirect(i32, Version),
    /// The guest's code has changed.
    Stale,
    /// A restartable sequence was interrupted, and restarts at this address.
    Abort(u64),
    /// The guest is about to see x87 state, in which the engine must correct an address.
    X87,
    /// As [`Service::Emulate`], but the code goes on afterwards.
    Emulated,
}

impl ExitKind {
    /// Where it goes, if it can be linked.
    #[inline]
    pub fn target(self) -> Option<Target> {
        match self {
            Self::Jump(target) | Self::Branch(target) | Self::Call(target) => Some(target),
            _ => None,
        }
    }
}

/// One way out.
#[derive(Clone, Copy, Debug)]
pub struct Exit {
    /// What it is for.
    pub kind: ExitKind,
    /// For an exit that can be linked, the offset of its distance. For those that come back, where to
    /// go on. For the others, the offset of the point that describes the guest's state.
    pub site: u32,
    /// The offset of its stub from the start of the hot code.
    pub stub: u32,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Stub {
    /// For the exit with this index.
    Exit(usize),
    /// For the escape with this index, of the call site at this address.
    Escape(u32, u64),
}

impl Lowering<'_> {
    /// Returns the exit's index.
    pub(super) fn add_exit(&mut self, kind: ExitKind, site: u32) -> usize {
        self.out.exits.push(Exit { kind, site, stub: 0 });
        self.out.exits.len() - 1
    }

    #[inline(always)]
    pub(super) fn linkable(&mut self, branch: Branch, kind: ExitKind) {
        let site = self.out.asm.patchable(branch);
        let index = self.add_exit(kind, site);
        self.out.stub_jumps.push((Stub::Exit(index), site));
    }

    /// Makes the tool's memory exact, and the guest's state what another fragment expects.
    #[inline]
    pub(super) fn settle_up(&mut self, kept: GprSet) {
        self.pay_owed();
        self.return_all_but(kept);
        self.save(SCRATCH);
    }

    pub(super) fn jump_to(&mut self, target: Target) {
        self.settle_up(GprSet::EMPTY);
        self.linkable(Branch::Jump, ExitKind::Jump(target));
    }

    pub(super) fn jump_to_stub(&mut self, condition: Option<u8>, stub: Stub) {
        let field = self.out.asm.unaimed_jump(condition);
        self.out.stub_jumps.push((stub, field));
    }

    /// Leaves with all that the engine needs in the slots, so that it takes no lock.
    pub(super) fn service(&mut self, service: Service) {
        let reason = match service {
            Service::Syscall => reason::SYSCALL,
            Service::Syscall32 => reason::SYSCALL_32,
            Service::Emulate => reason::EMULATE,
        };
        let node = self.node();
        let details = ServiceDetails {
            length: node.instruction.size() as u8,
            is_observed: !node.steps.before.is_empty() || node.version().is_resumed(),
            version: self.successor(0).version,
        };
        if service == Service::Syscall {
            self.try_direct_call();
        }
        self.pay_owed();
        self.return_everything();
        let asm = &mut self.out.asm;
        asm.store_u64(offset_of!(Slots, service_address), node.instruction.address());
        asm.store_u32(Mem::gs(offset_of!(Slots, service_details)), details.into());
        asm.store_u32(Mem::gs(offset_of!(Slots, service_tally)), node.tally());
        if service == Service::Emulate && !node.steps.after.is_empty() {
            // The engine comes back here, for the tool's calls after the instruction.
            self.jump_to_stub(None, Stub::Exit(self.out.exits.len()));
            self.add_exit(ExitKind::Emulated, self.out.asm.offset());
            self.steps_after(&node.steps.after, Some(node.instruction.end()));
            return self.jump_to(self.successor(node.instruction.end()));
        }
        asm.store_u32(Mem::gs(offset_of!(Slots, exit)), reason);
        asm.jump(self.place.routines.exit);
    }

    /// Emits the stubs, and aims the code at them.
    pub(super) fn stubs(&mut self) {
        self.out.switch_sides();
        self.guard_descriptors();
        let mut last = None;
        for position in 0..self.out.stub_jumps.len() {
            let (stub, field) = self.out.stub_jumps[position];
            let known = match stub {
                Stub::Exit(index) => Some(self.out.exits[index].stub)
                    .filter(|&it| it != 0)
                    .map(|it| self.place.hot_start + u64::from(it)),
                Stub::Escape(..) => last.filter(|it: &(Stub, u64)| it.0 == stub).map(|it| it.1),
            };
            let address = known.unwrap_or_else(|| self.stub(stub));
            self.out.aim(field, address);
            last = Some((stub, address));
        }
        self.out.switch_sides();
    }

    /// Returns its address.
    #[inline]
    pub(super) fn stub(&mut self, stub: Stub) -> u64 {
        let (address, offset) = (self.out.asm.here(), self.out.asm.offset());
        if matches!(stub, Stub::Exit(index) if matches!(self.out.exits[index].kind, ExitKind::Call(_)))
        {
            self.finish_call();
        }
        let cold = &mut self.out.asm;
        let number = match stub {
            Stub::Exit(index) => {
                let (exit, number) =
                    (&mut self.out.exits[index], self.place.first_exit + index as u32);
                exit.stub = offset;
                if exit.kind.target().is_some() {
                    cold.mov_constant(SCRATCH, number.into());
                    cold.jump(self.place.routines.link_exit);
                    return address;
                }
                number
            }
            Stub::Escape(index, site) => {
                cold.store_u64(offset_of!(Slots, call_site), site);
                reason::ESCAPE + index
            }
        };
        cold.store_u32(Mem::gs(offset_of!(Slots, exit)), number);
        cold.jump(self.place.routines.exit);
        address
    }
}
