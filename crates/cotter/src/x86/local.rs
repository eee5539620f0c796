//! The memory at a thread's GS base.

use std::arch::asm;
use std::cell::Cell;
use std::mem::offset_of;
use std::sync::atomic::{AtomicBool, AtomicU64};

use cotter_x86::slots::{RETURN_ENTRIES, RETURNS, Slots};

use super::lookup::Lookups;
use crate::engine::Seat;
use crate::linux::signal::Caught;

/// What one thread shares with its cached code, the assembly routines and its signal handler.
/// All zeros is a valid value. The return cache and the tallies follow it.
#[repr(C)]
pub struct Local {
    pub slots: Slots,
    pub seat: Cell<Option<&'static Seat>>,
    pub(super) host_stack: Cell<u64>,
    /// The stack pointer to return with from the tool's routine.
    pub(super) way_back: Cell<u64>,
    /// Whether the tool's code is running, for the blame if it crashes.
    pub in_tool: Cell<bool>,
    /// The cache address to enter at.
    pub(super) target: Cell<u64>,
    pub(super) lookups: Cell<*const Lookups>,
    pub(super) lookup_scratch: [Cell<u64>; 3],
    /// How often settled code has needed a lookup routine.
    pub searches: AtomicU64,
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
        local.slots.this.set(address);
        local.slots.mxcsr[1].set(super::vector::DEFAULT_MXCSR);
        local
    }

    /// Makes this the calling thread's.
    pub fn install(&'static self) {
        // SAFETY: the host has no other use for GS.
        unsafe { asm!("wrgsbase {}", in(reg) self, options(nostack, preserves_flags)) };
        self.slots.host_fs_base.set(fs_base());
    }

    /// Gives a thread that runs no guest code slots of its own, for the tool's registers.
    pub fn install_spare() {
        const ARCH_SET_GS: u64 = 0x1001;
        thread_local! {
            // SAFETY: all zeros is a valid value.
            static SPARE: Local = const { unsafe { std::mem::zeroed() } };
        }
        SPARE.with(|local| {
            let address = std::ptr::from_ref(local) as u64;
            local.slots.this.set(address);
            local.slots.thread_id.set(u64::MAX);
            local.in_tool.set(true);
            // SAFETY: it lasts as long as the thread. The instruction for this may be missing.
            unsafe { crate::linux::sys::call(libc::SYS_arch_prctl, &[ARCH_SET_GS, address]) }
                .expect("it is valid");
        });
    }

    /// The calling thread's. It must not be kept beyond the thread's life.
    #[inline(always)]
    pub fn current() -> &'static Self {
        // SAFETY: every thread gets one before it runs any of the tool's or the engine's code.
        unsafe { &*(read_slot(offset_of!(Slots, this)) as *const Self) }
    }

    /// Makes every entry of the return cache lead to `address`.
    pub fn fill_return_cache(&self, address: u64) {
        let start = (self.slots.this.get() as usize + RETURNS) as *mut u64;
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

/// A word of the calling thread's slots. Inlined, this is one instruction.
///
/// # Safety
/// `offset` must be that of a word in [`Slots`].
#[inline(always)]
pub unsafe fn read_slot(offset: usize) -> u64 {
    let value;
    // SAFETY: the caller vouches for the offset.
    unsafe {
        asm!("mov {}, gs:[{}]", lateout(reg) value, in(reg) offset, options(pure, readonly, nostack, preserves_flags))
    };
    value
}

/// # Safety
/// `offset` must be that of one of the tool's registers.
#[inline(always)]
pub unsafe fn write_slot(offset: usize, value: u64) {
    // SAFETY: the caller vouches for the offset.
    unsafe {
        asm!("mov gs:[{}], {}", in(reg) offset, in(reg) value, options(nostack, preserves_flags))
    };
}
