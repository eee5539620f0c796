//! The signals that the tool wants to see whatever the guest has arranged for them.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use super::SignalSet;
use crate::engine::Seat;

static INTERCEPTED: AtomicU64 = AtomicU64::new(0);
static UNBLOCKED: AtomicU64 = AtomicU64::new(0);

/// Those that are caught even if the guest ignores them.
pub(super) fn intercepted() -> SignalSet {
    SignalSet(INTERCEPTED.load(Relaxed))
}

/// Those that are caught even if the guest blocks them.
pub(super) fn unblocked() -> SignalSet {
    SignalSet(UNBLOCKED.load(Relaxed))
}

pub fn intercept(signal: i32, even_if_blocked: bool) {
    let set = SignalSet::of(&[signal]);
    INTERCEPTED.fetch_or(set.0, Relaxed);
    UNBLOCKED.fetch_or(if even_if_blocked { set.0 } else { 0 }, Relaxed);
    if let Some(process) = Seat::current_process() {
        process.actions.replace(signal, process.actions.get(signal));
    }
}
