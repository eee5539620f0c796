//! What kind of instruction it is, in XED's terms.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use super::facts::INS_HasRealRep;
use super::ins;
use super::operands::{INS_OperandCount, INS_OperandReg};
use super::xed::{self, xed};
use crate::constants::*;
use crate::ffi::{self, Text};
use crate::ia32;
use crate::images::Handle;
use crate::registers::{REG_FullRegName, REG_Size, Reg};

/// The value of `xed_syntax_enum_t`.
static SYNTAX: AtomicU32 = AtomicU32::new(3);

pub(super) fn decoded(it: Handle) -> u64 {
    ins(it).xed().address()
}

fn opcode(it: Handle) -> &'static str {
    xed::text(xed!(xed_iclass_enum_t2str, INS_Opcode(it)))
}

fn category(it: Handle) -> &'static str {
    xed::text(xed!(xed_category_enum_t2str, INS_Category(it)))
}

/// The bytes before the opcode.
fn prefixes(it: Handle) -> Vec<u8> {
    let is_prefix = |byte: &u8| match byte {
        0x40..=0x4f => !ia32::is_target(),
        _ => matches!(byte, 0x26 | 0x2e | 0x36 | 0x3e | 0x64..=0x67 | 0xf0 | 0xf2 | 0xf3),
    };
    ins(it).bytes().iter().copied().take_while(is_prefix).collect()
}

pub extern "C" fn INS_XedDec(it: Handle) -> u64 {
    decoded(it)
}

pub extern "C" fn INS_Opcode(it: Handle) -> u16 {
    // Pin has no opcodes of their own for REP instructions.
    xed!(xed_rep_remove, xed!(xed_decoded_inst_get_iclass, decoded(it))) as u16
}

pub extern "C" fn INS_Category(it: Handle) -> u32 {
    xed!(xed_decoded_inst_get_category, decoded(it)) as u32
}

pub extern "C" fn INS_Extension(it: Handle) -> u32 {
    xed!(xed_decoded_inst_get_extension, decoded(it)) as u32
}

pub extern "C" fn INS_IsNop(it: Handle) -> bool {
    matches!(category(it), "NOP" | "WIDENOP")
}

pub extern "C" fn INS_IsLea(it: Handle) -> bool {
    opcode(it) == "LEA"
}

pub extern "C" fn INS_IsMov(it: Handle) -> bool {
    opcode(it) == "MOV"
}

pub extern "C" fn INS_IsSub(it: Handle) -> bool {
    matches!(opcode(it), "SUB" | "SUB_LOCK")
}

pub extern "C" fn INS_IsXchg(it: Handle) -> bool {
    opcode(it) == "XCHG"
}

pub extern "C" fn INS_IsHalt(it: Handle) -> bool {
    matches!(opcode(it), "HLT" | "UD2")
}

pub extern "C" fn INS_IsSysenter(it: Handle) -> bool {
    opcode(it) == "SYSENTER"
}

pub extern "C" fn INS_IsSysret(it: Handle) -> bool {
    category(it) == "SYSRET"
}

pub extern "C" fn INS_IsXbegin(it: Handle) -> bool {
    opcode(it) == "XBEGIN"
}

pub extern "C" fn INS_IsXend(it: Handle) -> bool {
    opcode(it) == "XEND"
}

pub extern "C" fn INS_IsFarCall(it: Handle) -> bool {
    opcode(it) == "CALL_FAR"
}

pub extern "C" fn INS_IsFarJump(it: Handle) -> bool {
    opcode(it) == "JMP_FAR"
}

pub extern "C" fn INS_IsFarRet(it: Handle) -> bool {
    opcode(it) == "RET_FAR"
}

pub extern "C" fn INS_IsIRet(it: Handle) -> bool {
    opcode(it).starts_with("IRET")
}

pub extern "C" fn INS_IsInterrupt(it: Handle) -> bool {
    category(it) == "INTERRUPT"
}

pub extern "C" fn INS_IsPrefetch(it: Handle) -> bool {
    opcode(it).starts_with("PREFETCH")
}

pub extern "C" fn INS_IsCacheLineFlush(it: Handle) -> bool {
    matches!(opcode(it), "CLFLUSH" | "CLFLUSHOPT" | "CLWB")
}

pub extern "C" fn INS_IsRDTSC(it: Handle) -> bool {
    matches!(opcode(it), "RDTSC" | "RDTSCP")
}

pub extern "C" fn INS_IsMaskMov(it: Handle) -> bool {
    matches!(opcode(it), "MASKMOVQ" | "MASKMOVDQU" | "VMASKMOVDQU")
}

pub extern "C" fn INS_IsMovdir64b(it: Handle) -> bool {
    opcode(it) == "MOVDIR64B"
}

pub extern "C" fn INS_IsStringop(it: Handle) -> bool {
    matches!(category(it), "STRINGOP" | "IOSTRINGOP")
}

pub extern "C" fn INS_IsAmx(it: Handle) -> bool {
    category(it) == "AMX_TILE"
}

pub extern "C" fn INS_IsMovFullRegRegSame(it: Handle) -> bool {
    let reg = INS_OperandReg(it, 0);
    INS_IsMov(it)
        && reg != REG_INVALID_
        && (reg == REG_FullRegName(reg) || (ia32::is_target() && REG_Size(reg) == 4))
        && reg == INS_OperandReg(it, 1)
}

pub extern "C" fn INS_LockPrefix(it: Handle) -> bool {
    prefixes(it).contains(&0xf0)
}

pub extern "C" fn INS_RepPrefix(it: Handle) -> bool {
    xed!(xed_operand_values_has_rep_prefix, decoded(it)) as u32 != 0
}

pub extern "C" fn INS_RepnePrefix(it: Handle) -> bool {
    xed!(xed_operand_values_has_repne_prefix, decoded(it)) as u32 != 0
}

pub extern "C" fn INS_AddressSizePrefix(it: Handle) -> bool {
    prefixes(it).contains(&0x67)
}

pub extern "C" fn INS_OperandSizePrefix(it: Handle) -> bool {
    xed!(xed_operand_values_has_operand_size_prefix, decoded(it)) as u32 != 0
}

pub extern "C" fn INS_BranchTakenPrefix(it: Handle) -> bool {
    ins(it).is_conditional_jump() && prefixes(it).contains(&0x3e)
}

pub extern "C" fn INS_BranchNotTakenPrefix(it: Handle) -> bool {
    ins(it).is_conditional_jump() && prefixes(it).contains(&0x2e)
}

pub extern "C" fn INS_SegmentRegPrefix(it: Handle) -> Reg {
    xed::to_pin(xed!(xed_operand_values_segment_prefix, decoded(it)))
}

pub extern "C" fn INS_RepCountRegister(it: Handle) -> Reg {
    match (INS_HasRealRep(it), INS_EffectiveAddressWidth(it)) {
        (false, _) => REG_INVALID_,
        (_, 16) => REG_CX,
        (_, 32) => REG_ECX,
        _ => REG_RCX,
    }
}

pub extern "C" fn INS_MaskRegister(it: Handle) -> Reg {
    (1..INS_OperandCount(it))
        .map(|index| INS_OperandReg(it, index))
        .find(|reg| (REG_K0..=REG_K7).contains(reg))
        .unwrap_or(REG_INVALID_)
}

pub extern "C" fn INS_EffectiveAddressWidth(it: Handle) -> u32 {
    64 >> (u32::from(INS_AddressSizePrefix(it)) + u32::from(ia32::is_target()))
}

pub extern "C" fn INS_GetPredicate(it: Handle) -> u32 {
    match opcode(it).split_once("CMOV").map(|(_, condition)| condition) {
        _ if INS_RepCountRegister(it) == REG_ECX => PREDICATE_ECX_NON_ZERO,
        _ if INS_HasRealRep(it) => PREDICATE_RCX_NON_ZERO,
        Some("B") => PREDICATE_BELOW,
        Some("BE") => PREDICATE_BELOW_OR_EQUAL,
        Some("L") => PREDICATE_LESS,
        Some("LE") => PREDICATE_LESS_OR_EQUAL,
        Some("NB") => PREDICATE_NOT_BELOW,
        Some("NBE") => PREDICATE_NOT_BELOW_OR_EQUAL,
        Some("NL") => PREDICATE_NOT_LESS,
        Some("NLE") => PREDICATE_NOT_LESS_OR_EQUAL,
        Some("NO") => PREDICATE_NOT_OVERFLOW,
        Some("NP" | "NU") => PREDICATE_NOT_PARITY,
        Some("NS") => PREDICATE_NOT_SIGN,
        Some("NZ" | "NE") => PREDICATE_NOT_ZERO,
        Some("O") => PREDICATE_OVERFLOW,
        Some("P" | "U") => PREDICATE_PARITY,
        Some("S") => PREDICATE_SIGN,
        Some("Z" | "E") => PREDICATE_ZERO,
        _ => PREDICATE_ALWAYS_TRUE,
    }
}

pub extern "C" fn PIN_SetSyntaxXED() {
    SYNTAX.store(1, Relaxed);
}

pub extern "C" fn PIN_SetSyntaxATT() {
    SYNTAX.store(2, Relaxed);
}

pub extern "C" fn PIN_SetSyntaxIntel() {
    SYNTAX.store(3, Relaxed);
}

pub extern "C" fn cotter_disassemble(it: Handle) -> Text {
    let mut text = [0u8; 256];
    let start = ffi::address(text.as_mut_ptr());
    xed!(xed_format_context, SYNTAX.load(Relaxed), decoded(it), start, 256u32, ins(it).address());
    Text::temporary(text)
}

/// Unlike the opcode's name, it has any REP prefix.
pub extern "C" fn cotter_mnemonic(it: Handle) -> u64 {
    xed!(xed_iclass_enum_t2str, xed!(xed_decoded_inst_get_iclass, decoded(it)))
}

pub extern "C" fn cotter_opcode_name(opcode: u32) -> u64 {
    xed!(xed_iclass_enum_t2str, opcode)
}

pub extern "C" fn cotter_category_name(category: u32) -> u64 {
    xed!(xed_category_enum_t2str, category)
}

pub extern "C" fn cotter_extension_name(extension: u32) -> u64 {
    xed!(xed_extension_enum_t2str, extension)
}
