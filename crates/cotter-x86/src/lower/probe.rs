//! Recording how a trace runs, until it is hot enough to be worth a second translation.
//!
//! Threads race on a profile, so it is only a guide.

use std::sync::atomic::{AtomicI32, AtomicI64, AtomicU64};

use super::{Lowering, SCRATCH};
use crate::Gpr::{self, Rcx};
use crate::asm::{CountBranch, Mem, Width};
use crate::instruction::Flow;
use crate::slots::reason;

/// The length of the code that starts a profiled trace's body. A trace that has left for being hot
/// goes on after it.
pub const START_PROBE: u64 = 23;

/// What a trace records. It has room only for the parts that it uses.
#[repr(C)]
pub struct Profile {
    /// The first goes up as the trace starts, and at zero the trace leaves for [`reason::HOT`].
    /// The others count how often each conditional branch falls through.
    pub counts: [AtomicI32; 4],
    /// For its indirect jump or call.
    pub votes: Votes,
}

/// A majority vote among the targets of a branch, which the lookup routines hold.
#[repr(C)]
pub struct Votes {
    /// If most branches have had one target, this is it.
    pub candidate: AtomicU64,
    /// How many more have had it than not, since it became the candidate.
    pub lead: AtomicI64,
}

impl Lowering<'_> {
    /// It starts the fragment, where a short branch reaches it. The guest's RCX is in [`SCRATCH`].
    pub(super) fn hot_stub(&mut self) {
        self.out.asm.mov_constant(Rcx, (reason::HOT + self.place.number).into());
        self.out.asm.jump(self.place.routines.hot_exit);
    }

    pub(super) fn count_start(&mut self) {
        self.out.asm.mov(Width::Qword, SCRATCH, Rcx);
        self.count_next_event(Rcx);
        self.out.asm.count_branch_back(CountBranch::Jrcxz, 0);
        self.out.asm.mov(Width::Qword, Rcx, SCRATCH);
        debug_assert_eq!(u64::from(self.out.asm.offset() - self.out.body), START_PROBE);
    }

    pub(super) fn count_fall_through(&mut self) {
        self.spill(SCRATCH);
        self.count_next_event(SCRATCH);
    }

    #[inline(always)]
    fn count_next_event(&mut self, register: Gpr) {
        let count = Mem::relative(self.place.profile + self.out.profile_size as u64);
        self.out.profile_size += size_of::<AtomicI32>();
        self.out.asm.load(Width::Dword, register, count);
        self.out.asm.lea(Width::Dword, register, Mem::at(register, 1));
        self.out.asm.store_low_half(count, register);
    }

    /// The routine that looks up the current branch's target. RCX must be free.
    pub(super) fn choose_lookup(&mut self, is_call: bool) -> u64 {
        let routines = &self.place.routines;
        // The counts of later branches have no room yet, if this jump is the tool's.
        let is_voted = self.body.is_profiled
            && matches!(self.node().instruction.flow, Flow::IndirectJump | Flow::IndirectCall);
        if !is_voted {
            return if is_call { routines.call_lookup } else { routines.jump_lookup };
        }
        self.out.profile_size = size_of::<Profile>();
        let votes = self.place.profile + std::mem::offset_of!(Profile, votes) as u64;
        self.out.asm.lea(Width::Qword, Rcx, Mem::relative(votes));
        if is_call { routines.call_vote } else { routines.jump_vote }
    }
}
