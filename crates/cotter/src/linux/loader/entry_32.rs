//! Finding out whether the kernel takes 32-bit system calls. One that does not raises SIGSEGV.

use crate::linux::signal::{Action, SA_RESTORER, SigInfo, SignalSet, UserContext};
use crate::linux::sys;
use crate::x86::kernel_call;

const GETPID: u32 = syscalls::x86::Sysno::getpid as u32;

extern "sysv64" fn skip_call(_: i32, info: &SigInfo, context: &mut UserContext) {
    if info.code == libc::SI_KERNEL {
        context.rip += 2;
    }
}

/// The host must have no other use for SIGSEGV yet.
pub(super) fn is_open() -> bool {
    let skipping = Action {
        handler: skip_call as *const () as u64,
        flags: libc::SA_SIGINFO as u64 | SA_RESTORER,
        restorer: kernel_call::signal_return as *const () as u64,
        mask: SignalSet::ALL,
    };
    let segv = SignalSet::of(&[libc::SIGSEGV]);
    // One that waits is the guest's, and unblocking it here would lose it.
    if sys::pending_signals().contains(libc::SIGSEGV) {
        return true;
    }
    let action = sys::swap_action(libc::SIGSEGV, Some(&skipping));
    let mask = sys::set_signal_mask(!segv);
    // SAFETY: the call changes nothing. A skipped one leaves its number for a result, so it is made
    // with a bit that the kernel ignores.
    let result = unsafe { kernel_call::immediate_32(u64::from(GETPID) | 1 << 32, &[0; 6]) };
    sys::set_signal_mask(mask);
    sys::swap_action(libc::SIGSEGV, Some(&action));
    result == sys::pid()
}
