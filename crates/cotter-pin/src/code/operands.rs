//! An instruction's operands and registers, in XED's order.

use super::ins;
use super::xed::{Kind, Operand};
use crate::constants::*;
use crate::images::Handle;
use crate::registers::{REG_FullRegName, Reg};

/// Tools ask about operands that are not there, which are then of no kind.
fn operand(it: Handle, index: u32) -> Operand {
    ins(it).xed().operands().get(index as usize).copied().unwrap_or_default()
}

fn first_address(it: Handle) -> Operand {
    let is_address = |it: &Operand| matches!(it.kind, Kind::Memory | Kind::Address);
    ins(it).xed().operands().iter().copied().find(is_address).unwrap_or_default()
}

fn with_registers<R>(it: Handle, are_written: bool, work: impl FnOnce(&[Reg]) -> R) -> R {
    work(&ins(it).xed().registers()[usize::from(are_written)])
}

fn has_part_of(all: &[Reg], reg: Reg) -> bool {
    all.iter().any(|&it| REG_FullRegName(it) == REG_FullRegName(reg))
}

pub extern "C" fn INS_OperandCount(it: Handle) -> u32 {
    ins(it).xed().operands().len() as u32
}

pub extern "C" fn INS_MaxNumRRegs(it: Handle) -> u32 {
    with_registers(it, false, <[_]>::len) as u32
}

pub extern "C" fn INS_MaxNumWRegs(it: Handle) -> u32 {
    with_registers(it, true, <[_]>::len) as u32
}

pub extern "C" fn INS_MemoryBaseReg(it: Handle) -> Reg {
    first_address(it).base
}

pub extern "C" fn INS_MemoryIndexReg(it: Handle) -> Reg {
    first_address(it).index
}

pub extern "C" fn INS_MemoryScale(it: Handle) -> u32 {
    first_address(it).scale
}

pub extern "C" fn INS_MemoryDisplacement(it: Handle) -> u64 {
    first_address(it).value
}

pub extern "C" fn INS_RegRContain(it: Handle, reg: Reg) -> bool {
    with_registers(it, false, |all| all.contains(&reg))
}

pub extern "C" fn INS_RegWContain(it: Handle, reg: Reg) -> bool {
    with_registers(it, true, |all| all.contains(&reg))
}

pub extern "C" fn INS_FullRegRContain(it: Handle, reg: Reg) -> bool {
    with_registers(it, false, |all| has_part_of(all, reg))
}

pub extern "C" fn INS_FullRegWContain(it: Handle, reg: Reg) -> bool {
    with_registers(it, true, |all| has_part_of(all, reg))
}

pub extern "C" fn INS_RegIsImplicit(it: Handle, reg: Reg) -> bool {
    ins(it)
        .xed()
        .operands()
        .iter()
        .any(|it| it.is_implicit && [it.reg, it.base, it.index].contains(&reg))
}

pub extern "C" fn INS_RegR(it: Handle, index: u32) -> Reg {
    with_registers(it, false, |all| all.get(index as usize).copied().unwrap_or(REG_INVALID_))
}

pub extern "C" fn INS_RegW(it: Handle, index: u32) -> Reg {
    with_registers(it, true, |all| all.get(index as usize).copied().unwrap_or(REG_INVALID_))
}

pub extern "C" fn INS_OperandWidth(it: Handle, index: u32) -> u32 {
    operand(it, index).bits
}

pub extern "C" fn INS_OperandNameId(it: Handle, index: u32) -> u32 {
    operand(it, index).name
}

pub extern "C" fn INS_OperandElementCount(it: Handle, index: u32) -> u32 {
    let count = ins(it).xed().elements(index).0;
    if operand(it, index).kind == Kind::Memory && super::facts::INS_HasScatteredMemoryAccess(it) {
        scattered_count(it)
    } else {
        count
    }
}

pub extern "C" fn INS_OperandElementSize(it: Handle, index: u32) -> u64 {
    ins(it).xed().elements(index).1.into()
}

pub extern "C" fn INS_OperandIsMemory(it: Handle, index: u32) -> bool {
    operand(it, index).kind == Kind::Memory
}

pub extern "C" fn INS_OperandIsAddressGenerator(it: Handle, index: u32) -> bool {
    operand(it, index).kind == Kind::Address
}

pub extern "C" fn INS_OperandIsImmediate(it: Handle, index: u32) -> bool {
    operand(it, index).kind == Kind::Immediate
}

pub extern "C" fn INS_OperandIsBranchDisplacement(it: Handle, index: u32) -> bool {
    operand(it, index).kind == Kind::Displacement
}

pub extern "C" fn INS_OperandIsImplicit(it: Handle, index: u32) -> bool {
    operand(it, index).is_implicit
}

pub extern "C" fn INS_OperandRead(it: Handle, index: u32) -> bool {
    operand(it, index).is_read
}

pub extern "C" fn INS_OperandWritten(it: Handle, index: u32) -> bool {
    operand(it, index).is_written
}

pub extern "C" fn INS_OperandReg(it: Handle, index: u32) -> Reg {
    operand(it, index).reg
}

pub extern "C" fn INS_OperandMemoryBaseReg(it: Handle, index: u32) -> Reg {
    operand(it, index).base
}

pub extern "C" fn INS_OperandMemoryIndexReg(it: Handle, index: u32) -> Reg {
    operand(it, index).index
}

pub extern "C" fn INS_OperandMemorySegmentReg(it: Handle, index: u32) -> Reg {
    operand(it, index).segment
}

pub extern "C" fn INS_OperandMemoryScale(it: Handle, index: u32) -> u32 {
    operand(it, index).scale
}

pub extern "C" fn INS_OperandMemoryDisplacement(it: Handle, index: u32) -> u64 {
    operand(it, index).value
}

pub extern "C" fn INS_OperandImmediate(it: Handle, index: u32) -> u64 {
    operand(it, index).value
}

pub extern "C" fn INS_MemoryOperandElementCount(it: Handle, index: u32) -> u32 {
    INS_OperandElementCount(it, INS_MemoryOperandIndexToOperandIndex(it, index))
}

pub extern "C" fn INS_MemoryOperandElementSize(it: Handle, index: u32) -> u64 {
    INS_OperandElementSize(it, INS_MemoryOperandIndexToOperandIndex(it, index))
}

fn scattered_count(it: Handle) -> u32 {
    cotter::Registers::default().elements(&ins(it), ins(it).access(0)).len() as u32
}

pub extern "C" fn INS_MemoryOperandIndexToOperandIndex(it: Handle, index: u32) -> u32 {
    let instruction = ins(it);
    instruction.access(index);
    let all: Vec<_> =
        (0..INS_OperandCount(it)).filter(|&index| INS_OperandIsMemory(it, index)).collect();
    all.get(index as usize).or(all.last()).copied().unwrap_or(0)
}
