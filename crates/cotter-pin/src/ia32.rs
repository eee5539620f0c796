//! Tools that are built with `TARGET=ia32`.
//!
//! They are 64-bit code, and differ in their register numbers. This crate works with those of
//! x86-64 throughout, so such a tool gets adapters for the functions that take or give a register.

use std::sync::LazyLock;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use cotter::Architecture;

use crate::code::{kinds, operands, xed};
use crate::constants::{self, *};
use crate::context::{self, Pointer};
use crate::ffi::{Text, VaList};
use crate::images::Handle;
use crate::registers::{self, REG_FullRegName, REG_Size, Reg, RegSet};
use crate::{exceptions, insert, process};

/// What `PIN_Init` calls in such a tool, and so how one is known.
pub const MARK: &str = "cotter_init_ia32_1";

static IS_TARGET: AtomicBool = AtomicBool::new(false);

#[inline]
pub fn is_target() -> bool {
    IS_TARGET.load(Relaxed)
}

pub fn set_target(is_target: bool) {
    IS_TARGET.store(is_target, Relaxed);
}

/// What the tool was built for.
pub fn target() -> Architecture {
    if is_target() { Architecture::Ia32 } else { Architecture::X86_64 }
}

fn names() -> impl Iterator<Item = &'static str> {
    constants::ia32::REG_NAMES.split(' ').map(|name| &name["REG_".len()..])
}

fn inward(reg: Reg) -> Reg {
    static ALL: LazyLock<Vec<Reg>> = LazyLock::new(|| {
        names().map(|name| registers::named(name).unwrap_or(REG_ORIG_RAX)).collect()
    });
    ALL.get(reg as usize).copied().unwrap_or(REG_INVALID_)
}

/// A 64-bit register becomes its lower half.
fn outward(reg: Reg) -> Reg {
    static ALL: LazyLock<Vec<Reg>> = LazyLock::new(|| {
        let mut all = vec![REG_INVALID_; REG_LAST as usize];
        for number in 0..names().count() as Reg {
            all[inward(number) as usize] = number;
            all[widened(inward(number)) as usize] = number;
        }
        all
    });
    ALL.get(reg as usize).copied().unwrap_or(REG_INVALID_)
}

/// The whole of a 32-bit register, which has the same value and the size of an `ADDRINT`.
fn widened(reg: Reg) -> Reg {
    if REG_Size(reg) == 4 { REG_FullRegName(reg) } else { reg }
}

/// The register that the tool means by `number`.
pub fn from_tool(number: u32) -> Reg {
    if is_target() { inward(number) } else { number }
}

/// The same, for where it stands for an `ADDRINT`.
pub fn word_from_tool(number: u32) -> Reg {
    if is_target() { widened(inward(number)) } else { number }
}

pub fn set_from_tool(set: RegSet) -> RegSet {
    set.iter().map(from_tool).collect()
}

/// Each line is a function, with a conversion after `=>` for each register among its parameters and result.
macro_rules! adapters {
    ($($module:ident::$name:ident($($parameter:ident: $kind:ty $(=> $from:ident)?),*) $(-> $result:ty $(=> $to:ident)?)?;)*) => {
        fn adapter(name: &str) -> Option<*const ()> {
            $(extern "C" fn $name($($parameter: $kind),*) $(-> $result)? {
                let result = $module::$name($($($from)?($parameter)),*);
                $($(let result = $to(result);)?)?
                result
            })*
            match name {
                $(stringify!($name) => Some($name as *const ()),)*
                _ => None,
            }
        }
    };
}

use insert::{translation, versions};

adapters! {
    registers::REG_Size(reg: Reg => inward) -> u32;
    registers::REG_Width(reg: Reg => inward) -> u32;
    registers::REG_is_Upper8(reg: Reg => inward) -> bool;
    registers::REG_valid_for_iarg_reg_value(reg: Reg => inward) -> bool;
    registers::REG_FullRegName(reg: Reg => inward) -> Reg => outward;
    registers::REG_corresponding_ymm_reg(reg: Reg => inward) -> Reg => outward;
    registers::REG_corresponding_zmm_reg(reg: Reg => inward) -> Reg => outward;
    registers::REG_LastSupportedXmm() -> Reg => outward;
    registers::REG_LastSupportedYmm() -> Reg => outward;
    registers::REG_LastSupportedZmm() -> Reg => outward;
    registers::PIN_ClaimToolRegister() -> Reg => outward;
    registers::cotter_register_name(reg: Reg => inward) -> Text;
    context::PIN_SetContextReg(it: Pointer, reg: Reg => inward, value: u64);
    context::PIN_GetContextRegval(it: Pointer, reg: Reg => inward, value: *mut u8);
    context::PIN_SetContextRegval(it: Pointer, reg: Reg => inward, value: *const u8);
    exceptions::PIN_GetPhysicalContextReg(it: &mut libc::ucontext_t, reg: Reg => word_from_tool) -> i64;
    exceptions::PIN_SetPhysicalContextReg(it: &mut libc::ucontext_t, reg: Reg => word_from_tool, value: i64);
    kinds::INS_SegmentRegPrefix(it: Handle) -> Reg => outward;
    kinds::INS_RepCountRegister(it: Handle) -> Reg => outward;
    kinds::INS_MaskRegister(it: Handle) -> Reg => outward;
    operands::INS_MemoryBaseReg(it: Handle) -> Reg => outward;
    operands::INS_MemoryIndexReg(it: Handle) -> Reg => outward;
    operands::INS_RegRContain(it: Handle, reg: Reg => inward) -> bool;
    operands::INS_RegWContain(it: Handle, reg: Reg => inward) -> bool;
    operands::INS_FullRegRContain(it: Handle, reg: Reg => inward) -> bool;
    operands::INS_FullRegWContain(it: Handle, reg: Reg => inward) -> bool;
    operands::INS_RegIsImplicit(it: Handle, reg: Reg => inward) -> bool;
    operands::INS_RegR(it: Handle, index: u32) -> Reg => outward;
    operands::INS_RegW(it: Handle, index: u32) -> Reg => outward;
    operands::INS_OperandReg(it: Handle, index: u32) -> Reg => outward;
    operands::INS_OperandMemoryBaseReg(it: Handle, index: u32) -> Reg => outward;
    operands::INS_OperandMemoryIndexReg(it: Handle, index: u32) -> Reg => outward;
    operands::INS_OperandMemorySegmentReg(it: Handle, index: u32) -> Reg => outward;
    xed::cotter_register_from_xed(reg: u32) -> Reg => outward;
    xed::INS_XedExactMapFromPinReg(reg: Reg => inward) -> u32;
    insert::INS_InsertIndirectJump(it: Handle, point: u32, reg: Reg => word_from_tool);
    translation::INS_RewriteMemoryOperand(it: Handle, index: u32, reg: Reg => word_from_tool);
    versions::cotter_insert_version_case(it: Handle, reg: Reg => word_from_tool, value: i32, version: u64, list: &mut VaList);
}

/// It needs no table for the usual registers, so that it can be inlined.
extern "C" fn context_register(context: Pointer, number: u32) -> u64 {
    use constants::ia32::{REG_EAX, REG_EDI, REG_EIP};
    const _: () = assert!(REG_EDI == REG_RDI && REG_EAX == REG_RAX);
    match number {
        REG_EDI..=REG_EAX => context::PIN_GetContextReg(context, number),
        REG_EIP => context::PIN_GetContextReg(context, REG_RIP),
        _ => {
            cotter::stop_inlining();
            context::PIN_GetContextReg(context, inward(number))
        }
    }
}

extern "C" fn add_all(set: &mut RegSet) {
    set.extend(constants::ia32::REG_RBASE..constants::ia32::REG_LAST);
}

extern "C" fn add_those_of_context(set: &mut RegSet) {
    let mut all = RegSet::default();
    registers::cotter_context_registers(&mut all);
    set.extend(all.iter().map(outward).filter(|&reg| reg != REG_INVALID_));
}

/// What the tool gets in place of the function of this name.
pub fn replacement(name: &str) -> Option<*const ()> {
    match name {
        _ if !is_target() => None,
        "PIN_GetContextReg" => Some(context_register as *const ()),
        "REGSET_AddAll" => Some(add_all as *const ()),
        "cotter_context_registers" => Some(add_those_of_context as *const ()),
        _ => adapter(name),
    }
}

pub extern "C" fn cotter_init_ia32_1(count: i32, arguments: *const Text) -> bool {
    process::cotter_init_1(count, arguments)
}

/// The tool's `syscall`: i386's number, with the arguments of the 64-bit call of that name.
pub extern "C" fn cotter_system_call_ia32(
    number: i64,
    a: u64,
    b: u64,
    c: u64,
    d: u64,
    e: u64,
    f: u64,
) -> i64 {
    let name = syscalls::x86::Sysno::new(number as u32 as usize).map(|call| call.name());
    let same = name.and_then(|name| name.parse::<syscalls::x86_64::Sysno>().ok());
    // SAFETY: the tool vouches for the call. No call has the number -1.
    unsafe { libc::syscall(same.map_or(-1, |call| call.id().into()), a, b, c, d, e, f) }
}
