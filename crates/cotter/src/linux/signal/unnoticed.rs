//! Keeping the signals that the host's failed writes raise away from the guest.

use std::io;

use super::SignalSet;
use crate::linux::sys;

/// Does `write`, so that a closed pipe or the limit on a file's size gives only an error. The
/// program would otherwise get the SIGPIPE or SIGXFSZ, and most likely die of it.
pub fn write_unnoticed<R>(write: impl FnOnce() -> io::Result<R>) -> io::Result<R> {
    // With no other signal caught meanwhile, the mask is still right when it is put back.
    let mask = sys::set_signal_mask(SignalSet::ASYNCHRONOUS);
    let blocked = mask & SignalSet::of(&[libc::SIGPIPE, libc::SIGXFSZ]);
    let guests =
        if blocked == SignalSet::EMPTY { blocked } else { blocked & sys::pending_signals() };
    let outcome = write();
    let raised = match outcome.as_ref().map_err(io::Error::kind) {
        Err(io::ErrorKind::BrokenPipe) => Some(libc::SIGPIPE),
        Err(io::ErrorKind::FileTooLarge) => Some(libc::SIGXFSZ),
        _ => None,
    };
    raised.into_iter().filter(|&it| !guests.contains(it)).for_each(sys::discard_pending);
    sys::set_signal_mask(mask);
    outcome
}
