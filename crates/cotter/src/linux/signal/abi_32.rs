//! The kernel's structures for signals, as a 32-bit program has them.

use bytemuck::{Pod, Zeroable};
use libc::{SI_KERNEL, SI_SIGIO, SIGCHLD, SIGSYS};

use super::{Action, SigInfo, SignalSet, Stack};

/// `rt_sigaction`'s.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Action32 {
    handler: u32,
    flags: u32,
    restorer: u32,
    mask: [u32; 2],
}

/// `sigaction`'s.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct OldAction {
    handler: u32,
    mask: u32,
    flags: u32,
    restorer: u32,
}

impl From<Action32> for Action {
    fn from(Action32 { handler, flags, restorer, mask }: Action32) -> Self {
        Self {
            handler: handler.into(),
            flags: flags.into(),
            restorer: restorer.into(),
            mask: bytemuck::cast(mask),
        }
    }
}

impl From<Action> for Action32 {
    fn from(Action { handler, flags, restorer, mask }: Action) -> Self {
        Self {
            handler: handler as u32,
            flags: flags as u32,
            restorer: restorer as u32,
            mask: bytemuck::cast(mask),
        }
    }
}

impl From<OldAction> for Action {
    fn from(OldAction { handler, mask, flags, restorer }: OldAction) -> Self {
        Action32 { handler, flags, restorer, mask: [mask, 0] }.into()
    }
}

impl From<Action> for OldAction {
    fn from(action: Action) -> Self {
        let Action32 { handler, flags, restorer, mask } = action.into();
        Self { handler, mask: mask[0], flags, restorer }
    }
}

/// `stack_t`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Stack32 {
    start: u32,
    flags: u32,
    size: u32,
}

impl From<Stack32> for Stack {
    fn from(Stack32 { start, flags, size }: Stack32) -> Self {
        Self::new(start.into(), size.into(), flags)
    }
}

impl From<Stack> for Stack32 {
    fn from(stack: Stack) -> Self {
        Self { start: stack.start as u32, flags: stack.flags, size: stack.size as u32 }
    }
}

/// `siginfo_t`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct SigInfo32([u32; 32]);

impl From<SigInfo> for SigInfo32 {
    fn from(info: SigInfo) -> Self {
        let is_from_kernel = (1..SI_KERNEL).contains(&info.code);
        // Which words of the details are left when each pointer and `long` loses its upper half.
        let kept: &[usize] = match info.signal {
            SIGCHLD if is_from_kernel => &[0, 1, 2, 4, 6],
            SIGSYS if is_from_kernel => &[0, 2, 3],
            signal if is_from_kernel && SignalSet::SYNCHRONOUS.contains(signal) => &[0, 2, 4],
            _ if is_from_kernel || info.code == SI_SIGIO => &[0, 2],
            _ => &[0, 1, 2],
        };
        let (wide, mut narrow): ([u32; 32], _) = (bytemuck::cast(info), [0; 32]);
        narrow[..3].copy_from_slice(&wide[..3]);
        narrow[3..].iter_mut().zip(kept).for_each(|(word, index)| *word = wide[4 + index]);
        Self(narrow)
    }
}

/// `struct sigcontext`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Context32 {
    /// GS, FS, ES and DS.
    pub data_selectors: [u32; 4],
    /// From EDI down to EAX.
    pub gprs: [u32; 8],
    pub trap_number: u32,
    pub error: u32,
    pub eip: u32,
    pub cs: u32,
    pub flags: u32,
    pub stack_pointer: u32,
    pub ss: u32,
    /// The address of the x87 state, which the vector state follows.
    pub vectors: u32,
    pub low_mask: u32,
    pub fault_address: u32,
}
