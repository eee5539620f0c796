//! The facts about an instruction that need no XED.

use cotter::{MemoryKind, MemoryOperand, OperandKind, RegisterClass};

use super::ins;
use crate::constants::*;
use crate::images::Handle;
use crate::messages::fail;

fn has_access(it: Handle, test: impl Fn(&MemoryOperand) -> bool) -> bool {
    ins(it).accesses().iter().any(test)
}

fn is_relative(it: Handle) -> bool {
    ins(it).operands().iter().any(|operand| {
        matches!(operand.kind, OperandKind::Memory { base: Some(base), .. } if base.class() == RegisterClass::InstructionPointer)
    })
}

fn is_relative_access(it: Handle, access: &MemoryOperand) -> bool {
    Some(access.address()) == ins(it).explicit_address() && is_relative(it)
}

fn size_of_first(it: Handle, test: fn(&MemoryOperand) -> bool) -> usize {
    ins(it).accesses().iter().find(|access| test(access)).map_or(0, MemoryOperand::size)
}

pub extern "C" fn INS_Address(it: Handle) -> u64 {
    ins(it).address()
}

pub extern "C" fn INS_NextAddress(it: Handle) -> u64 {
    ins(it).end()
}

pub extern "C" fn INS_Size(it: Handle) -> usize {
    ins(it).size()
}

pub extern "C" fn INS_DirectControlFlowTargetAddress(it: Handle) -> u64 {
    ins(it)
        .direct_target()
        .unwrap_or_else(|| fail!("`{}` is not a direct branch or call", **ins(it)))
}

pub extern "C" fn INS_HasFallThrough(it: Handle) -> bool {
    ins(it).falls_through()
}

pub extern "C" fn INS_IsBranch(it: Handle) -> bool {
    ins(it).is_jump()
}

pub extern "C" fn INS_IsCall(it: Handle) -> bool {
    ins(it).is_call()
}

pub extern "C" fn INS_IsRet(it: Handle) -> bool {
    ins(it).is_return()
}

pub extern "C" fn INS_IsControlFlow(it: Handle) -> bool {
    ins(it).is_branch()
}

pub extern "C" fn INS_IsDirectControlFlow(it: Handle) -> bool {
    ins(it).direct_target().is_some()
}

pub extern "C" fn INS_IsValidForIpointTakenBranch(it: Handle) -> bool {
    ins(it).has_taken_edge()
}

pub extern "C" fn INS_IsPcMaterialization(it: Handle) -> bool {
    INS_IsCall(it) && ins(it).direct_target() == Some(ins(it).end())
}

pub extern "C" fn INS_IsSyscall(it: Handle) -> bool {
    ins(it).is_system_call()
}

pub extern "C" fn INS_HasRealRep(it: Handle) -> bool {
    ins(it).is_repeated()
}

pub extern "C" fn INS_IsPredicated(it: Handle) -> bool {
    ins(it).is_predicated()
}

pub extern "C" fn INS_IsAtomicUpdate(it: Handle) -> bool {
    ins(it).is_atomic()
}

pub extern "C" fn INS_SyscallStd(it: Handle) -> u32 {
    crate::system_calls::standard_of(&ins(it))
}

pub extern "C" fn INS_IsMemoryRead(it: Handle) -> bool {
    has_access(it, MemoryOperand::is_read)
}

pub extern "C" fn INS_IsMemoryWrite(it: Handle) -> bool {
    has_access(it, MemoryOperand::is_written)
}

pub extern "C" fn INS_HasMemoryRead2(it: Handle) -> bool {
    ins(it).accesses().iter().filter(|access| access.is_read()).count() == 2
}

pub extern "C" fn INS_IsStackRead(it: Handle) -> bool {
    has_access(it, |access| access.is_stack() && access.is_read())
}

pub extern "C" fn INS_IsStackWrite(it: Handle) -> bool {
    has_access(it, |access| access.is_stack() && access.is_written())
}

pub extern "C" fn INS_IsIpRelRead(it: Handle) -> bool {
    has_access(it, |access| access.is_read() && is_relative_access(it, access))
}

pub extern "C" fn INS_IsIpRelWrite(it: Handle) -> bool {
    has_access(it, |access| access.is_written() && is_relative_access(it, access))
}

pub extern "C" fn INS_IsStandardMemop(it: Handle) -> bool {
    !has_access(it, |access| matches!(access.kind(), MemoryKind::Scattered | MemoryKind::SaveArea))
}

pub extern "C" fn INS_HasScatteredMemoryAccess(it: Handle) -> bool {
    has_access(it, |access| access.kind() == MemoryKind::Scattered)
}

pub extern "C" fn INS_IsVgather(it: Handle) -> bool {
    INS_HasScatteredMemoryAccess(it) && INS_IsMemoryRead(it)
}

pub extern "C" fn INS_IsVscatter(it: Handle) -> bool {
    INS_HasScatteredMemoryAccess(it) && INS_IsMemoryWrite(it)
}

pub extern "C" fn INS_HasExplicitMemoryReference(it: Handle) -> bool {
    ins(it).explicit_address().is_some()
}

pub extern "C" fn INS_MemoryOperandCount(it: Handle) -> u32 {
    ins(it).accesses().len() as u32
}

pub extern "C" fn INS_MemoryReadSize(it: Handle) -> usize {
    size_of_first(it, MemoryOperand::is_read)
}

pub extern "C" fn INS_MemoryWriteSize(it: Handle) -> usize {
    size_of_first(it, MemoryOperand::is_written)
}

/// Tools ask this of operands that are not there.
pub extern "C" fn INS_MemoryOperandIsRead(it: Handle, index: u32) -> bool {
    ins(it).accesses().get(index as usize).is_some_and(MemoryOperand::is_read)
}

pub extern "C" fn INS_MemoryOperandIsWritten(it: Handle, index: u32) -> bool {
    ins(it).accesses().get(index as usize).is_some_and(MemoryOperand::is_written)
}

pub extern "C" fn INS_MemoryOperandSize(it: Handle, index: u32) -> usize {
    ins(it).access(index).size()
}

pub extern "C" fn INS_IsValidForIarg(it: Handle, kind: u32) -> bool {
    let is_plain = !INS_HasScatteredMemoryAccess(it);
    match kind {
        IARG_MEMORYREAD_EA | IARG_MEMORYREAD_PTR | IARG_MEMORYREAD_SIZE => {
            is_plain && INS_IsMemoryRead(it)
        }
        IARG_MEMORYREAD2_EA | IARG_MEMORYREAD2_PTR => INS_HasMemoryRead2(it),
        IARG_MEMORYWRITE_EA | IARG_MEMORYWRITE_PTR | IARG_MEMORYWRITE_SIZE => {
            is_plain && INS_IsMemoryWrite(it)
        }
        IARG_MEMORYOP_EA | IARG_MEMORYOP_PTR | IARG_MEMORYOP_SIZE => {
            is_plain && INS_MemoryOperandCount(it) > 0
        }
        IARG_MULTI_MEMORYACCESS_EA | IARG_MEMORYOP_MASKED_ON => INS_MemoryOperandCount(it) > 0,
        IARG_MULTI_ELEMENT_OPERAND => (0..super::operands::INS_OperandCount(it))
            .any(|index| super::operands::INS_OperandElementCount(it, index) > 1),
        IARG_EXPLICIT_MEMORY_EA => is_plain && INS_HasExplicitMemoryReference(it),
        IARG_BRANCH_TARGET_ADDR => INS_IsValidForIpointTakenBranch(it),
        IARG_FIRST_REP_ITERATION => INS_HasRealRep(it),
        IARG_REWRITE_SCATTERED_MEMOP => !is_plain,
        IARG_INVALID | IARG_PREDICATE..=IARG_MEMORY_REFERENCE => false,
        _ => true,
    }
}
