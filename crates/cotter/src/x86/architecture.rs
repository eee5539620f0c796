//! Which instruction set the guest has. Each program gets a fresh host, so it never changes.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use cotter_x86::{Architecture, Dialect};

use super::features::VENDOR;

static IS_32_BIT: AtomicBool = AtomicBool::new(false);

/// The program's instruction set. It is known from the tool's first event on, and an `exec` may change it.
#[inline]
pub fn architecture() -> Architecture {
    if is_32_bit() { Architecture::Ia32 } else { Architecture::X86_64 }
}

#[inline]
pub fn is_32_bit() -> bool {
    IS_32_BIT.load(Relaxed)
}

pub fn set_architecture(architecture: Architecture) {
    IS_32_BIT.store(architecture == Architecture::Ia32, Relaxed);
}

#[inline]
pub fn dialect() -> Dialect {
    Dialect { architecture: architecture(), vendor: *VENDOR }
}
