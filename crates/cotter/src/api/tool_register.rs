//! Words that each thread has for the tool.

use std::mem::offset_of;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use cotter_x86::slots::{Slots, TOOL_REGISTERS};

use crate::x86::{read_slot, write_slot};

/// A word that each thread has its own value of, starting at zero. It can hold a routine's
/// [result](crate::Site::call_into), an [address](crate::Operand::redirect) or a
/// [target](crate::Site::jump_through).
///
/// In a routine that captures it by value, reading or writing it is one instruction.
///
/// ```
/// # use cotter::{Tool, ToolRegister, Trace};
/// # struct Example(ToolRegister);
/// # impl Tool for Example {
/// #     type State = ();
/// /// Keeps the address of each thread's latest trace.
/// fn trace(&self, trace: &Trace<Self>) {
///     let latest = self.0;
///     trace.before().call(trace.address(), move |address| latest.set(address));
/// }
/// # }
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ToolRegister(usize);

impl ToolRegister {
    /// The function that is to run unreplaced the next time that it is entered.
    pub(super) const BYPASSED: Self = Self(0);

    /// Claims a register. `None` once all 255 are taken.
    pub fn claim() -> Option<Self> {
        static NEXT: AtomicUsize = AtomicUsize::new(1);
        Some(NEXT.fetch_add(1, Relaxed)).filter(|&index| index < TOOL_REGISTERS).map(Self)
    }

    /// The register that the call of [`Self::claim`] with this number, from 1, returns. It is for a
    /// function that must name one as a constant, since it captures nothing.
    pub const fn numbered(number: usize) -> Self {
        assert!(0 < number && number < TOOL_REGISTERS, "there is no such tool register");
        Self(number)
    }

    pub(super) fn index(self) -> usize {
        self.0
    }

    #[inline(always)]
    pub(super) fn offset(self) -> usize {
        offset_of!(Slots, tool_registers) + 8 * self.0
    }

    /// The calling thread's value.
    #[inline(always)]
    pub fn get(self) -> u64 {
        // SAFETY: the offset is a tool register's.
        unsafe { read_slot(self.offset()) }
    }

    /// Sets the calling thread's value.
    #[inline(always)]
    pub fn set(self, value: u64) {
        // SAFETY: the offset is a tool register's.
        unsafe { write_slot(self.offset(), value) }
    }
}
