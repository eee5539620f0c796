//! The kernel's structures for signals, which differ from libc's.

use std::ops::{BitAnd, BitOr, Not};

use bytemuck::{Pod, Zeroable};
use cotter_x86::Gpr::{self, *};
use libc::{SIGBUS, SIGFPE, SIGILL, SIGKILL, SIGSEGV, SIGSTOP, SIGTRAP};

pub const SIGNALS: std::ops::RangeInclusive<i32> = 1..=64;

#[derive(
    Clone, Copy, Default, PartialEq, Eq, Pod, Zeroable, serde::Serialize, serde::Deserialize,
)]
#[repr(transparent)]
pub struct SignalSet(pub u64);

impl SignalSet {
    pub const EMPTY: Self = Self(0);
    pub const ALL: Self = Self(u64::MAX);
    pub const UNBLOCKABLE: Self = Self::of(&[SIGKILL, SIGSTOP]);
    /// What instructions raise. The engine must always get these, so they are never really blocked.
    pub const SYNCHRONOUS: Self = Self::of(&[SIGILL, SIGTRAP, SIGBUS, SIGFPE, SIGSEGV]);
    pub const ASYNCHRONOUS: Self = Self(!Self::SYNCHRONOUS.0);

    pub const fn of(signals: &[i32]) -> Self {
        match signals {
            [] => Self::EMPTY,
            [first, rest @ ..] => Self(1 << (*first - 1) | Self::of(rest).0),
        }
    }

    pub fn contains(self, signal: i32) -> bool {
        self.0 >> (signal - 1) & 1 != 0
    }

    pub fn lowest(self) -> Option<i32> {
        (self != Self::EMPTY).then(|| self.0.trailing_zeros() as i32 + 1)
    }
}

impl BitOr for SignalSet {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl BitAnd for SignalSet {
    type Output = Self;

    fn bitand(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }
}

impl Not for SignalSet {
    type Output = Self;

    fn not(self) -> Self {
        Self(!self.0)
    }
}

#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Action {
    pub handler: u64,
    pub flags: u64,
    pub restorer: u64,
    pub mask: SignalSet,
}

#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub struct SigInfo {
    pub signal: i32,
    pub errno: i32,
    pub code: i32,
    padding: i32,
    /// For a fault, where it was.
    pub address: u64,
    pub details: [u32; 26],
}

impl SigInfo {
    pub fn new(signal: i32, code: i32, address: u64) -> Self {
        Self { signal, code, address, ..Self::default() }
    }
}

/// `stack_t`.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Stack {
    pub start: u64,
    pub flags: u32,
    padding: u32,
    pub size: u64,
}

impl Stack {
    pub fn new(start: u64, size: u64, flags: u32) -> Self {
        Self { start, flags, padding: 0, size }
    }
}

/// The order of [`UserContext::gprs`].
pub const CONTEXT_ORDER: [Gpr; 16] =
    [R8, R9, R10, R11, R12, R13, R14, R15, Rdi, Rsi, Rbp, Rbx, Rdx, Rax, Rcx, Rsp];

/// `struct ucontext`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct UserContext {
    pub kind: u64,
    pub link: u64,
    pub stack: Stack,
    pub gprs: [u64; 16],
    pub rip: u64,
    pub flags: u64,
    /// CS, GS, FS and SS.
    pub selectors: [u16; 4],
    pub error: u64,
    pub trap_number: u64,
    pub old_mask: SignalSet,
    pub fault_address: u64,
    /// The address of the vector state.
    pub vectors: u64,
    pub reserved: [u64; 8],
    pub mask: SignalSet,
}
