//! Changing the addresses that instructions use.

use std::sync::OnceLock;

use cotter::{MemoryKind, MemoryOperand, ToolRegister};

use super::request_other;
use crate::code::{Entry, ins};
use crate::constants::*;
use crate::ffi;
use crate::images::Handle;
use crate::messages::fail;
use crate::registers::{self, Reg, gpr, of_tool};
use crate::threads::{FIRST_TRANSLATED, PIN_ThreadId};

/// The tool's function, and its value.
static TRANSLATOR: OnceLock<(u64, u64)> = OnceLock::new();

/// `PIN_MEM_TRANS_INFO`.
#[derive(Clone, Copy)]
#[repr(C)]
struct Access {
    address: u64,
    instruction: u64,
    size: usize,
    thread: u32,
    kind: u32,
    flags: u32,
}

impl Access {
    fn translated(mut self, (function, value): (u64, u64)) -> u64 {
        self.thread = PIN_ThreadId();
        ffi::call(function, &[ffi::address(&raw mut self), value])
    }
}

/// What gives an operand's `IARG_MEMORY*_PTR`, if the tool has a function for that.
pub fn translator(
    entry: &Entry,
    operand: &MemoryOperand,
    is_store: bool,
) -> Option<impl Fn(u64) -> u64 + Copy + use<>> {
    let translator = *TRANSLATOR.get()?;
    let bits = [
        entry.is_atomic(),
        operand.is_read() && operand.is_written(),
        operand.kind() == MemoryKind::Hint,
    ];
    let flags = bits.iter().rfold(0, |flags, &bit| flags << 1 | u32::from(bit));
    let kind = if is_store { PIN_MEMOP_STORE } else { PIN_MEMOP_LOAD };
    let known = Access {
        address: 0,
        instruction: entry.address(),
        size: operand.size(),
        thread: 0,
        kind,
        flags,
    };
    Some(move |address| Access { address, ..known }.translated(translator))
}

pub extern "C" fn PIN_AddMemoryAddressTransFunction(function: u64, value: u64) {
    if TRANSLATOR.set((function, value)).is_err() {
        fail!("PIN_AddMemoryAddressTransFunction can be called only once");
    }
}

pub extern "C" fn PIN_GetMemoryAddressTransFunction() -> u64 {
    TRANSLATOR.get().map_or(0, |it| it.0)
}

pub extern "C" fn INS_RewriteMemoryOperand(handle: Handle, index: u32, reg: Reg) {
    let operand = ins(handle).operand(index);
    if !operand.can_be_redirected() {
        fail!("INS_RewriteMemoryOperand is not supported for `{}`", **ins(handle));
    }
    let register = of_tool(reg).unwrap_or_else(|| {
        let source =
            gpr(reg).unwrap_or_else(|| fail!("{} cannot hold an address", registers::name(reg)));
        let copy = ToolRegister::numbered(FIRST_TRANSLATED + index as usize);
        request_other(handle, IPOINT_BEFORE, i32::MAX - 1, move |site| {
            site.call_into(copy, source, |address| address)
        });
        copy
    });
    ins(handle).rewritten[index as usize].set(Some(register));
    operand.redirect(register);
}
