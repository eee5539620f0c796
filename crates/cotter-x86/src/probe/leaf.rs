//! Recognising functions that can run in the program's world as it is.

use iced_x86::{
    FlowControl, InstructionInfoFactory, Mnemonic as M, OpAccess, Register, UsedRegister,
};
use rustc_hash::FxHashSet;

use crate::analysis::{Host, HostCode, is_guarded};
use crate::{Gpr, GprSet};

const MOST_INSTRUCTIONS: usize = 2000;

/// What a function of the host's, with all that it calls, may touch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Footprint {
    /// Memory, the general-purpose registers and the arithmetic flags.
    Integers,
    /// Those, and the first 16 XMM registers.
    Vectors,
    /// More, or it cannot be told: TLS, the kernel, or code that is reached through a pointer.
    Anything,
}

/// The footprint of a function, with its use of the general-purpose registers unless that is unbounded.
#[derive(Clone, Copy, Debug)]
pub struct Usage {
    /// What it may touch.
    pub footprint: Footprint,
    /// The registers that any of its instructions reads.
    pub read: GprSet,
    /// Those that any writes.
    pub written: GprSet,
}

impl Usage {
    /// That of a function of which nothing is known.
    pub const UNBOUNDED: Self =
        Self { footprint: Footprint::Anything, read: GprSet(!0), written: GprSet(!0) };

    /// That of the function at `start`.
    pub fn of(start: u64, host: &dyn Host) -> Self {
        Self::if_bounded(start, host).unwrap_or(Self::UNBOUNDED)
    }

    fn note(&mut self, used: &UsedRegister) {
        let Some(register) = Gpr::containing(used.register()) else { return };
        // A write of less than 32 bits keeps the rest.
        if used.access() != OpAccess::Write || used.register().size() < 4 {
            self.read = self.read.with(register);
        }
        if !matches!(used.access(), OpAccess::Read | OpAccess::CondRead) {
            self.written = self.written.with(register);
        }
    }

    fn if_bounded(start: u64, host: &dyn Host) -> Option<Self> {
        let (mut code, mut seen, mut pending) =
            (HostCode::default(), FxHashSet::default(), vec![start]);
        let mut usage =
            Self { footprint: Footprint::Integers, read: GprSet::EMPTY, written: GprSet::EMPTY };
        let mut facts = InstructionInfoFactory::new();
        while let Some(address) = pending.pop() {
            if !seen.insert(address) {
                continue;
            }
            let it = code.at(address, host).filter(|_| seen.len() <= MOST_INSTRUCTIONS)?;
            let raw = &it.raw;
            let is_flat =
                !matches!(raw.segment_prefix(), Register::FS | Register::GS) && !is_guarded(raw);
            (is_flat && !it.uses_mxcsr).then_some(())?;
            if it.vectors != 0 {
                usage.footprint = Footprint::Vectors;
            }
            facts.info(raw).used_registers().iter().for_each(|used| usage.note(used));
            let bound_target = || {
                let mut word = [0; 8];
                (raw.is_ip_rel_memory_operand()
                    && host.read_constant(raw.ip_rel_memory_address(), &mut word))
                .then(|| u64::from_le_bytes(word))
            };
            match raw.flow_control() {
                FlowControl::Next
                    if it.is_portable || matches!(raw.mnemonic(), M::Push | M::Pop | M::Leave) =>
                {
                    pending.push(raw.next_ip())
                }
                FlowControl::ConditionalBranch => {
                    pending.extend([raw.next_ip(), raw.near_branch_target()])
                }
                FlowControl::Call if raw.is_call_near() => {
                    pending.extend([raw.next_ip(), raw.near_branch_target()])
                }
                FlowControl::UnconditionalBranch => pending.push(raw.near_branch_target()),
                FlowControl::IndirectBranch => pending.push(bound_target()?),
                FlowControl::IndirectCall => pending.extend([raw.next_ip(), bound_target()?]),
                FlowControl::Return => {}
                _ => return None,
            }
        }
        Some(usage)
    }
}
