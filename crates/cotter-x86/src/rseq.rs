//! Finding the critical sections of restartable sequences.

use std::ops::Range;

use iced_x86::{Code, CodeSize, OpKind};

use crate::{DecodedTrace, Gpr, Instruction};

/// The alignment, and size, of the kernel's `struct rseq_cs`.
pub const DESCRIPTOR_BYTES: usize = 32;

/// Guest code that must restart elsewhere if its thread is preempted or gets a signal.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Section {
    /// The code, up to the end of the instruction that commits.
    pub code: Range<u64>,
    /// Where it restarts.
    pub abort: u64,
    /// The word that the kernel expects before `abort`.
    pub signature: u32,
}

/// The constants that `trace` stores and that may be the addresses of descriptors.
///
/// A program enters a section by storing such an address in its rseq area.
pub fn stored_addresses(trace: &DecodedTrace) -> impl Iterator<Item = u64> {
    let instructions = trace.instructions();
    instructions.iter().enumerate().filter_map(move |(index, Instruction { raw, .. })| {
        let constant = match raw.code() {
            Code::Lea_r64_m if raw.is_ip_rel_memory_operand() => raw.ip_rel_memory_address(),
            Code::Mov_r32_imm32 | Code::Mov_r64_imm64 | Code::Mov_rm64_imm32 => raw.immediate(1),
            Code::Mov_rm32_imm32 if raw.code_size() == CodeSize::Code32 => raw.immediate(1),
            _ => return None,
        };
        let stores_it = |Instruction { raw: later, .. }: &Instruction| {
            let is_32_bit = later.code_size() == CodeSize::Code32;
            later.code() == if is_32_bit { Code::Mov_rm32_r32 } else { Code::Mov_rm64_r64 }
                && later.op0_kind() == OpKind::Memory
                && Gpr::containing(later.op1_register()) == Gpr::containing(raw.op0_register())
        };
        let is_plausible = constant >= 1 << 16 && constant.is_multiple_of(DESCRIPTOR_BYTES as u64);
        let is_stored =
            || raw.op0_kind() == OpKind::Memory || instructions[index..].iter().any(stores_it);
        (is_plausible && is_stored()).then_some(constant)
    })
}
