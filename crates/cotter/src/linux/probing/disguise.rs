//! Hiding the host's frames from the program's unwinders, which have no tables for them.
//!
//! When the host calls a function of the program's, the return address is one in the program's own
//! runtime. The instruction there calls a preserved register, which leads back to the host. The
//! rules for that address take all from a frame at RBP, and the frame that is given leads straight
//! to the caller of the probe. Nothing is registered or patched, so any unwinder can follow it.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use cotter_image::Frame;
use cotter_x86::Gpr::{self, *};
use cotter_x86::probe::scan;

use super::entrances::code_of;
use crate::{Image, Registers};

/// What compilers push after the return address, in order, with DWARF's numbers.
const SAVED: [(Gpr, usize); 6] = [(Rbp, 6), (R15, 15), (R14, 14), (R13, 13), (R12, 12), (Rbx, 3)];
const STACK_POINTER: usize = 7;

/// Zero if there is none.
static ADDRESS: AtomicU64 = AtomicU64::new(0);

#[inline(always)]
pub fn address() -> u64 {
    ADDRESS.load(Relaxed)
}

/// The image must never be unloaded.
pub fn search(image: &Image) {
    if address() == 0 {
        let mut calls = code_of(image)
            .flat_map(|(start, code)| scan::calls_through_preserved_registers(start, code));
        ADDRESS.store(calls.find(|&address| suits(image, address)).unwrap_or(0), Relaxed);
    }
}

/// Tries the rules on a stack whose every word holds its own address.
fn suits(image: &Image, pc: u64) -> bool {
    const FRAME: u64 = 1 << 20;
    let mut callee = Frame { pc, ..Frame::default() };
    callee.registers[SAVED[0].1] = Some(FRAME);
    image.caller_of(&callee, &mut Some).is_some_and(|caller| {
        (caller.pc, caller.registers[STACK_POINTER]) == (FRAME + 8, Some(FRAME + 16))
            && (0..)
                .zip(SAVED)
                .all(|(depth, (_, number))| caller.registers[number] == Some(FRAME - 8 * depth))
            && !image.has_handlers_at(callee.lookup_address())
    })
}

/// Makes the frame for a function that is at its first instruction, and returns its address.
///
/// # Safety
/// The words just below the stack pointer must be free.
pub unsafe fn make_frame(registers: &Registers) -> u64 {
    let frame = (registers[Rsp] as *mut u64).wrapping_sub(1);
    for (depth, (register, _)) in SAVED.into_iter().enumerate() {
        // SAFETY: the caller says so.
        unsafe { frame.sub(depth).write_unaligned(registers[register]) };
    }
    frame as u64
}
