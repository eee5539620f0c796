//! A 32-bit guest's segment registers, which never reach the processor's.
//!
//! Its descriptors are real, since the kernel gets the calls that make them. Only FS and GS can have
//! a base, and no limit is enforced.

use std::arch::asm;

use cotter_x86::SegmentRegister::{self, *};

use super::Registers;
use crate::linux::signal::Fault;
use crate::message::fatal;

pub const USER_CODE_32: u16 = 0x23;
pub const USER_DATA: u16 = 0x2b;
pub const USER_CODE_64: u16 = 0x33;

// Bits of what `lar` gives.
const READS_OR_WRITES: u32 = 1 << 9;
const CODE: u32 = 1 << 11;
const NOT_SYSTEM: u32 = 1 << 12;
const PRESENT: u32 = 1 << 15;
const WIDE: u32 = 1 << 22;

/// What the descriptor allows, if a program may know.
fn rights(selector: u16) -> Option<u32> {
    let (rights, is_valid): (u32, u8);
    // SAFETY: the instruction only looks, and never faults.
    unsafe {
        asm!(
            "lar {rights:e}, {selector:e}", "setz {is_valid}",
            rights = out(reg) rights, selector = in(reg) u32::from(selector),
            is_valid = out(reg_byte) is_valid, options(nomem, nostack),
        )
    };
    (is_valid != 0 && rights & NOT_SYSTEM != 0).then_some(rights)
}

fn is_readable(rights: u32) -> bool {
    rights & (CODE | READS_OR_WRITES) != CODE
}

/// The base of a segment that is present and readable.
fn base(selector: u16) -> Option<u64> {
    rights(selector).filter(|&it| it & PRESENT != 0 && is_readable(it))?;
    let base;
    // SAFETY: such a selector loads without a fault, and FS is put back. The engine's signal
    // handler has no use for it meanwhile.
    unsafe {
        asm!(
            "rdfsbase {host}", "mov fs, {selector:e}", "rdfsbase {base}",
            "mov fs, {null:e}", "wrfsbase {host}",
            host = out(reg) _, base = out(reg) base, selector = in(reg) u32::from(selector),
            null = in(reg) 0, options(nomem, nostack, preserves_flags),
        )
    };
    Some(base)
}

impl Registers {
    /// Does what the processor would, for the instruction at RIP.
    pub(crate) fn load_segment(
        &mut self,
        segment: SegmentRegister,
        selector: u16,
    ) -> Result<(), Box<Fault>> {
        let is_null = selector <= 3;
        let suits = |&rights: &u32| match segment {
            Cs => rights & CODE != 0,
            Ss => rights & (CODE | READS_OR_WRITES) == READS_OR_WRITES && selector & 3 == 3,
            _ => is_readable(rights),
        };
        let rights = match rights(selector).filter(suits) {
            _ if is_null && !matches!(segment, Cs | Ss) => WIDE,
            None => return Err(Fault::bad_selector(selector).into()),
            Some(rights) if rights & PRESENT == 0 => {
                return Err(Fault::absent_segment(selector, segment == Ss).into());
            }
            Some(rights) => rights,
        };
        let (base, at) = (base(selector).unwrap_or(0), self.rip);
        match segment {
            Fs => self.fs_base = base,
            Gs => self.gs_base = base,
            Cs if selector | 3 == USER_CODE_64 => {
                fatal!("the program switches to 64-bit code at {at:#x}, which is not supported")
            }
            _ if base != 0 || (matches!(segment, Cs | Ss) && rights & WIDE == 0) => fatal!(
                "the program loads a segment that is not flat into {} at {at:#x}, and only FS and GS can have one",
                format!("{segment:?}").to_uppercase()
            ),
            _ => {}
        }
        self.selectors[segment as usize] = if segment == Cs { selector | 3 } else { selector };
        Ok(())
    }

    /// As the kernel does it: a selector that is no longer good becomes null.
    pub(crate) fn reload_segment(&mut self, segment: SegmentRegister, selector: u16) {
        if self.load_segment(segment, selector).is_err() {
            let _ = self.load_segment(segment, 0);
        }
    }

    /// The calling thread's descriptors have changed.
    pub(crate) fn reload_bases(&mut self) {
        for segment in [Fs, Gs] {
            self.reload_segment(segment, self.selectors[segment as usize]);
        }
    }

    /// Gives it the selectors that a 32-bit program and each of its signal handlers start with.
    pub(crate) fn flatten_segments(&mut self) {
        for (segment, selector) in
            [(Es, USER_DATA), (Cs, USER_CODE_32), (Ss, USER_DATA), (Ds, USER_DATA)]
        {
            self.selectors[segment as usize] = selector;
        }
    }
}
