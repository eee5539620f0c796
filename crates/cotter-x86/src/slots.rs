//! The per-thread memory that cached code reaches through GS.

use std::cell::Cell;

/// The words at the GS base.
#[repr(C)]
#[derive(Default)]
pub struct Slots {
    /// Where each register's guest value waits while cached code borrows the register.
    pub spills: [Cell<u64>; 16],
    /// Why the thread left the cache: the number of an exit, or one of [`reason`].
    pub exit: Cell<u32>,
    /// The number of the exit that describes the last indirect branch.
    pub branch: Cell<u32>,
    /// The address of the instruction that asks for a [`Service`](crate::Service).
    pub service_address: Cell<u64>,
    /// Its length.
    pub service_length: Cell<u32>,
    /// Its tally, which has been counted already.
    pub service_tally: Cell<u32>,
    /// The guest's GS base, which never reaches the processor's.
    pub gs_base: Cell<u64>,
    /// The guest's FS base, while FS stands in for the guest's GS.
    pub fs_base: Cell<u64>,
    /// The address of the `rseq_cs` field in the thread's rseq area.
    pub rseq_field: Cell<u64>,
    /// What `fnstenv` stores. Word 3 is the low half of the last x87 instruction's address.
    pub x87_environment: [Cell<u32>; 7],
}

/// Reasons to leave the cache that have no exit of their own.
pub mod reason {
    /// The lookup for an indirect jump or a return found nothing.
    pub const JUMP_MISS: u32 = u32::MAX;
    /// The lookup for an indirect call found nothing.
    pub const CALL_MISS: u32 = u32::MAX - 1;
    /// [`Service::Syscall`](crate::Service::Syscall).
    pub const SYSCALL: u32 = u32::MAX - 2;
    /// [`Service::Syscall32`](crate::Service::Syscall32).
    pub const SYSCALL_32: u32 = u32::MAX - 3;
    /// [`Service::Emulate`](crate::Service::Emulate).
    pub const EMULATE: u32 = u32::MAX - 4;
}

/// The offset of the return cache: landing pads, indexed by the low bits of a return address.
pub const RETURNS: usize = 0x4000;
/// The number of entries in the return cache.
pub const RETURN_ENTRIES: usize = 1 << 13;
/// The offset of the tallies: one 64-bit count each.
pub const TALLIES: usize = RETURNS + 8 * RETURN_ENTRIES;

/// The size of the table for indirect jumps, which must also be its alignment.
pub const JUMP_TABLE_BYTES: usize = 8 << 16;
/// The size of the table for indirect calls, which must also be its alignment.
pub const CALL_TABLE_BYTES: usize = 1 << 16;

/// The index of a per-thread count. Tally 0 stands for nothing to count.
pub type Tally = u32;
