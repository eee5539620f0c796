//! Recognising functions that can run in the program's world as it is.

use iced_x86::{FlowControl, Mnemonic as M, Register};
use rustc_hash::FxHashSet;

use crate::analysis::{Host, HostCode, is_guarded};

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

impl Footprint {
    /// That of the function at `start`.
    pub fn of(start: u64, host: &dyn Host) -> Self {
        Self::if_bounded(start, host).unwrap_or(Self::Anything)
    }

    fn if_bounded(start: u64, host: &dyn Host) -> Option<Self> {
        let (mut code, mut seen, mut pending) =
            (HostCode::default(), FxHashSet::default(), vec![start]);
        let mut footprint = Self::Integers;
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
                footprint = Self::Vectors;
            }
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
        Some(footprint)
    }
}
