//! The per-thread memory that cached code reaches through GS.

use std::cell::Cell;

use crate::Version;

/// How far below its first stack pointer an inlined routine's frame may reach.
pub const FRAME_BELOW: i32 = 896;
/// The size of that frame, with the arguments above it.
pub const FRAME_WORDS: usize = 128;
/// The most arguments that a routine can have.
pub const MAX_ARGUMENTS: usize = 6 + FRAME_WORDS - FRAME_BELOW as usize / 8 - 1;
/// The words that a tool can claim as registers of its own.
pub const TOOL_REGISTERS: usize = 256;

/// The words at the GS base. All zeros is a valid value.
#[derive(Clone)]
#[repr(C, align(16))]
pub struct Slots {
    /// Where each register's guest value waits while cached code borrows the register.
    pub spills: [Cell<u64>; 16],
    /// Likewise for the XMM registers.
    pub vectors: [Cell<u128>; 16],
    /// An inlined routine's frame. It starts at the second word, to be aligned as a stack is.
    pub frame: [Cell<u64>; FRAME_WORDS + 2],
    /// The guest's arithmetic flags, as `lahf` and `seto` leave them in AX.
    pub flags: Cell<u64>,
    /// The guest's MXCSR, and then the host's.
    pub mxcsr: [Cell<u32>; 2],
    /// The guest's RIP, for a routine that reads it.
    pub rip: Cell<u64>,
    /// Where the current branch goes.
    pub target: Cell<u64>,
    /// Whether the current branch is taken, or the current predicated instruction has an effect.
    pub condition: Cell<u64>,
    /// Where a shared snippet goes when it has finished.
    pub continuation: Cell<u64>,
    /// The address of the [`CallSite`](crate::analysis::CallSite) that a routine escaped from.
    pub call_site: Cell<u64>,
    /// The address of the guest's context.
    pub context: Cell<u64>,
    /// Where an escaping routine's first stack pointer will be.
    pub frame_home: Cell<u64>,
    /// Why the thread left the cache: the number of an exit, or one of [`reason`].
    pub exit: Cell<u32>,
    /// The number of the exit that describes the last indirect branch.
    pub branch: Cell<u32>,
    /// The address of the instruction that asks for a [`Service`](crate::Service).
    pub service_address: Cell<u64>,
    /// Its [`ServiceDetails`].
    pub service_details: Cell<u32>,
    /// Its tally, which has been counted already.
    pub service_tally: Cell<u32>,
    /// The address of a byte for each system call's number, which is zero unless cached code may
    /// make the call itself.
    pub direct_calls: Cell<u64>,
    /// The guest's GS base, which never reaches the processor's.
    pub gs_base: Cell<u64>,
    /// The guest's FS base, while FS stands in for the guest's GS.
    pub fs_base: Cell<u64>,
    /// The host's FS base.
    pub host_fs_base: Cell<u64>,
    /// The address of these slots.
    pub this: Cell<u64>,
    /// The address of the `rseq_cs` field in the thread's rseq area.
    pub rseq_field: Cell<u64>,
    /// What `fnstenv` stores. Word 3 is the low half of the last x87 instruction's address.
    pub x87_environment: [Cell<u32>; 7],
    /// The address of the thread's tool state.
    pub tool_state: Cell<u64>,
    /// The thread's number.
    pub thread_id: Cell<u64>,
    /// Set when a [guarded access](crate::analysis::guarded_size) faults.
    pub access_failed: Cell<u64>,
    /// The tool's registers.
    pub tool_registers: [Cell<u64>; TOOL_REGISTERS],
}

impl Slots {
    /// `flags` with the arithmetic ones replaced by those in the slot.
    pub fn saved_flags(&self, flags: u64) -> u64 {
        let saved = self.flags.get();
        flags & !0x8d5 | saved >> 8 & 0xd5 | (saved & 1) << 11
    }
}

/// The arithmetic ones of `flags`, as [`Slots::flags`] holds them.
pub fn pack_flags(flags: u64) -> u64 {
    (flags & 0xff) << 8 | flags >> 11 & 1
}

/// What the engine needs to know of an instruction that asks for a service.
#[derive(Clone, Copy)]
pub struct ServiceDetails {
    /// Its length in bytes.
    pub length: u8,
    /// Whether the tool's calls before it have been made.
    pub is_observed: bool,
    /// The version to go on in.
    pub version: Version,
}

impl From<ServiceDetails> for u32 {
    fn from(details: ServiceDetails) -> Self {
        u32::from(details.length)
            | u32::from(details.is_observed) << 8
            | u32::from(details.version.0) << 16
    }
}

impl From<u32> for ServiceDetails {
    fn from(word: u32) -> Self {
        Self {
            length: word as u8,
            is_observed: word >> 8 & 1 != 0,
            version: Version((word >> 16) as u16),
        }
    }
}

/// Reasons to leave the cache that have no exit of their own.
pub mod reason {
    /// The lookup for an indirect branch found nothing.
    pub const LOOKUP: u32 = u32::MAX;
    /// [`Service::Syscall`](crate::Service::Syscall).
    pub const SYSCALL: u32 = u32::MAX - 2;
    /// [`Service::Syscall32`](crate::Service::Syscall32).
    pub const SYSCALL_32: u32 = u32::MAX - 3;
    /// [`Service::Emulate`](crate::Service::Emulate).
    pub const EMULATE: u32 = u32::MAX - 4;
    /// A routine escapes. The index of the [`Escape`](crate::analysis::Escape) is added to this.
    pub const ESCAPE: u32 = 0xffff_0000;
    /// A trace has run often enough to be translated again. Its number is added to this.
    pub const HOT: u32 = 1 << 31;
}

/// The offset of the return cache: landing pads, indexed by the low bits of a return address.
pub const RETURNS: usize = 0x4000;
/// The number of entries in the return cache.
pub const RETURN_ENTRIES: usize = 1 << 13;
/// The offset of the tallies: one 64-bit count each.
pub const TALLIES: usize = RETURNS + 8 * RETURN_ENTRIES;

/// The index of a per-thread count. Tally 0 stands for nothing to count.
pub type Tally = u32;
