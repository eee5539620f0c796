//! A system call's parts, in a context.

use cotter::Gpr::{self, *};

use crate::callbacks::Event;
use crate::constants::*;
use crate::context::Pointer;
use crate::messages::fail;

pub fn argument_register(standard: u32, index: u32) -> Gpr {
    let all = match standard {
        SYSCALL_STANDARD_IA32_LINUX => [Rbx, Rcx, Rdx, Rsi, Rdi, Rbp],
        _ => [Rdi, Rsi, Rdx, R10, R8, R9],
    };
    *all.get(index as usize).unwrap_or_else(|| fail!("a system call has no argument {index}"))
}

pub fn error_number(result: u64) -> u64 {
    let result = if crate::ia32::is_target() { result as i32 as u64 } else { result };
    if result.wrapping_neg() < 4096 { result.wrapping_neg() } else { 0 }
}

pub fn returned(result: u64) -> u64 {
    if error_number(result) == 0 { result } else { u64::MAX }
}

pub extern "C" fn PIN_GetSyscallNumber(context: Pointer, _: u32) -> u64 {
    context.registers()[Rax]
}

pub extern "C" fn PIN_GetSyscallArgument(context: Pointer, standard: u32, index: u32) -> u64 {
    context.registers()[argument_register(standard, index)]
}

pub extern "C" fn PIN_GetSyscallReturn(context: Pointer, _: u32) -> u64 {
    returned(context.registers()[Rax])
}

pub extern "C" fn PIN_GetSyscallErrno(context: Pointer, _: u32) -> u64 {
    error_number(context.registers()[Rax])
}

pub extern "C" fn PIN_SetSyscallNumber(context: Pointer, _: u32, number: u64) {
    context.writable("PIN_SetSyscallNumber").registers[Rax] = number;
}

pub extern "C" fn PIN_SetSyscallArgument(context: Pointer, standard: u32, index: u32, value: u64) {
    context.writable("PIN_SetSyscallArgument").registers[argument_register(standard, index)] =
        value;
}

pub extern "C" fn PIN_SetSyscallReturn(context: Pointer, _: u32, value: u64) {
    context.writable("PIN_SetSyscallReturn").registers[Rax] = value;
}

pub extern "C" fn PIN_SetSyscallErrno(context: Pointer, _: u32, error: i64) {
    context.writable("PIN_SetSyscallErrno").registers[Rax] = error.unsigned_abs().wrapping_neg();
}

pub extern "C" fn PIN_ReplaySyscallEntry(id: u32, context: u64, standard: u32) {
    Event::SystemCallEntry.announce(&[id.into(), context, standard.into()]);
}

pub extern "C" fn PIN_ReplaySyscallExit(id: u32, context: u64, standard: u32) {
    Event::SystemCallExit.announce(&[id.into(), context, standard.into()]);
}

pub fn standard_of(instruction: &crate::code::Instruction) -> u32 {
    match instruction.bytes() {
        _ if !instruction.is_system_call() => SYSCALL_STANDARD_INVALID,
        [.., 0xcd, 0x80] => SYSCALL_STANDARD_IA32_LINUX,
        _ => SYSCALL_STANDARD_IA32E_LINUX,
    }
}
