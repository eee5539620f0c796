//! The memory at a thread's GS base.

use std::arch::asm;
use std::cell::Cell;
use std::mem::offset_of;
use std::sync::atomic::{AtomicBool, AtomicU64};

use cotter_x86::slots::{RETURN_ENTRIES, RETURNS, Slots};

use super::Context;
use super::lookup::Lookups;
use crate::engine::Seat;
use crate::linux::signal::Caught;

/// What one thread shares with its cached code, the assembly routines and its signal handler.
/// All zeros is a valid value. The return cache and the tallies follow it.
#[repr(C)]
pub struct Local {
    pub slots: Slots,
    pub(super) this: Cell<*const Local>,
    pub seat: Cell<Option<&'static Seat>>,
    pub host_fs_base: Cell<u64>,
    pub(super) host_stack: Cell<u64>,
    pub(super) context: Cell<*mut Context>,
    /// The cache address to enter at.
    pub(super) target: Cell<u64>,
    pub(super) lookups: Cell<*const Lookups>,
    pub(super) lookup_scratch: [Cell<u64>; 3],
    /// Apart from those, because a signal can send a thread from a lookup to the exit.
    pub(super) exit_scratch: Cell<u64>,
    /// Whether the registers are the guest's, as opposed to the host's.
    pub(super) in_cache: AtomicBool,
    /// Set by each signal. While it is set, the thread enters neither the cache nor the kernel.
    pub attention: AtomicBool,
    /// Where a signal stopped cached code, or zero.
    pub(super) interrupted_at: AtomicU64,
    /// Whether the trap flag was set there.
    pub(super) was_trapping: AtomicBool,
    /// The generation of the cache that the return cache points into.
    pub returns_generation: Cell<u64>,
    /// Stands in for `rseq_cs` on a thread that has no rseq area.
    pub spare_rseq_field: Cell<u64>,
    pub caught: Caught,
}

const _: () = assert!(size_of::<Local>() <= RETURNS);

impl Local {
    /// Views the memory at `address`.
    ///
    /// # Safety
    /// It must be zeroed or a former `Local`, with room for the return cache and the tallies. It
    /// must stay mapped for good, and no other thread may be using it.
    pub unsafe fn at(address: u64) -> &'static Self {
        // SAFETY: the caller vouches for the memory.
        let local = unsafe { &*(address as *const Self) };
        local.this.set(local);
        local
    }

    /// Makes this the calling thread's.
    pub fn install(&'static self) {
        // SAFETY: the host has no other use for GS.
        unsafe { asm!("wrgsbase {}", in(reg) self, options(nostack, preserves_flags)) };
        self.host_fs_base.set(fs_base());
    }

    /// The running thread's, if it has one. The engine must have checked for FSGSBASE.
    pub fn current() -> Option<&'static Self> {
        let base: *const Self;
        // SAFETY: only `install` sets the GS base.
        unsafe {
            asm!("rdgsbase {}", out(reg) base, options(nomem, nostack, preserves_flags));
            base.as_ref()
        }
    }

    /// Makes every entry of the return cache lead to `address`.
    pub fn fill_return_cache(&self, address: u64) {
        let start = (self.this.get() as usize + RETURNS) as *mut u64;
        // SAFETY: `at` guarantees the room, and only this thread's cached code also uses it.
        unsafe { std::slice::from_raw_parts_mut(start, RETURN_ENTRIES) }.fill(address);
    }
}

const _: () = assert!(offset_of!(Local, slots) == 0);

pub fn fs_base() -> u64 {
    let base;
    // SAFETY: it only reads a register.
    unsafe { asm!("rdfsbase {}", out(reg) base, options(nomem, nostack, preserves_flags)) };
    base
}
