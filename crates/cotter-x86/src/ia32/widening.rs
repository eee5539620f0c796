//! How a 32-bit instruction becomes 64-bit code with the same effect.
//!
//! The upper halves of the guest's registers are always zero, so most instructions need no change.

use iced_x86::{Code, EncodingKind, Instruction, Mnemonic, OpKind, Register};

use crate::instruction::Flow;

/// A base register and a smaller displacement can wrap around only into the first or the last page.
/// A program has neither, so the access faults whether or not its address wraps.
pub(crate) const HARMLESS_DISPLACEMENT: u32 = 4096;
const LONGEST_INSTRUCTION: usize = 15;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Widening {
    /// Its bytes mean the same.
    #[default]
    Copy,
    /// They do after an address-size prefix.
    Prefix,
    /// 64-bit code spells it in another way.
    Encode,
    /// Its operand's address must first be worked out in a register.
    Address,
    /// It pushes or pops four bytes, which no 64-bit instruction does.
    Stack,
}

impl Widening {
    pub fn of(raw: &Instruction, flow: Flow) -> Self {
        use Code::*;
        let has_operand = raw.op_kinds().any(|kind| kind == OpKind::Memory);
        let is_segmented = matches!(raw.segment_prefix(), Register::FS | Register::GS);
        match raw.code() {
            Push_r32 | Push_rm32 | Pushd_imm8 | Pushd_imm32 | Pop_r32 | Pop_rm32 | Leaved => {
                Self::Stack
            }
            _ if flow == Flow::CountBranch => Self::Prefix,
            _ if !matches!(flow, Flow::Next | Flow::Repeat | Flow::Barrier) => Self::Copy,
            _ if raw.mnemonic() == Mnemonic::Nop => Self::Copy,
            _ if raw.code() == Xlat_m8 || raw.op_kinds().any(is_implicit_memory) => {
                Self::with_prefix(raw, Self::Copy)
            }
            _ if has_operand && (is_segmented || has_16_bit_address(raw)) => Self::Address,
            // 32-bit code ignores some bits of a vector prefix that 64-bit code does not.
            _ if raw.encoding() != EncodingKind::Legacy => Self::Encode,
            code if long_mode_form(code) != code => Self::Encode,
            _ if has_operand => Self::for_operand(raw),

            _ => Self::Copy,
        }
    }

    fn for_operand(raw: &Instruction) -> Self {
        let (base, index) = (raw.memory_base(), raw.memory_index());
        let is_near_base = index == Register::None
            && (raw.memory_displacement32() as i32).unsigned_abs() < HARMLESS_DISPLACEMENT;
        let has_bit_number =
            matches!(raw.mnemonic(), Mnemonic::Bt | Mnemonic::Bts | Mnemonic::Btr | Mnemonic::Btc);
        match raw.mnemonic() {
            // The same bytes would be relative to RIP.
            _ if (base, index) == (Register::None, Register::None) => Self::Encode,
            Mnemonic::Lea => Self::Copy,
            _ if is_near_base && !has_bit_number => Self::Copy,
            _ => Self::with_prefix(raw, Self::Encode),
        }
    }

    fn with_prefix(raw: &Instruction, if_too_long: Self) -> Self {
        if raw.len() < LONGEST_INSTRUCTION { Self::Prefix } else { if_too_long }
    }
}

fn is_implicit_memory(kind: OpKind) -> bool {
    matches!(kind, OpKind::MemorySegESI | OpKind::MemorySegEDI | OpKind::MemoryESEDI)
}

/// Whether its explicit memory operand has an address-size prefix.
pub(crate) fn has_16_bit_address(raw: &Instruction) -> bool {
    raw.memory_base().is_gpr16() || raw.memory_displ_size() == 2
}

/// The same operation, by an opcode that 64-bit code has.
pub(crate) fn long_mode_form(code: Code) -> Code {
    use Code::*;
    match code {
        Inc_r16 => Inc_rm16,
        Inc_r32 => Inc_rm32,
        Dec_r16 => Dec_rm16,
        Dec_r32 => Dec_rm32,
        Add_rm8_imm8_82 => Add_rm8_imm8,
        Or_rm8_imm8_82 => Or_rm8_imm8,
        Adc_rm8_imm8_82 => Adc_rm8_imm8,
        Sbb_rm8_imm8_82 => Sbb_rm8_imm8,
        And_rm8_imm8_82 => And_rm8_imm8,
        Sub_rm8_imm8_82 => Sub_rm8_imm8,
        Xor_rm8_imm8_82 => Xor_rm8_imm8,
        Cmp_rm8_imm8_82 => Cmp_rm8_imm8,
        other => crate::instruction::without_absolute_form(other),
    }
}
