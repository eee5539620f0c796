//! The guest's `sigaltstack`. The real one is the engine's.

use rustix::io::Errno;

use super::Stack;

const ON_STACK: u32 = libc::SS_ONSTACK as u32;
const DISABLE: u32 = libc::SS_DISABLE as u32;
const AUTODISARM: u32 = 1 << 31;
/// The kernel's `MINSIGSTKSZ`.
const MINIMUM_SIZE: u64 = 2048;

#[derive(Clone, Copy)]
pub struct AlternateStack(Stack);

impl Default for AlternateStack {
    fn default() -> Self {
        Self(Stack::new(0, 0, DISABLE))
    }
}

impl AlternateStack {
    /// Takes the calling thread's real one for the guest's.
    pub fn adopt(&mut self) {
        // SAFETY: the pointer is valid.
        let _ =
            unsafe { crate::linux::sys::call(libc::SYS_sigaltstack, &[0, &raw mut self.0 as u64]) };
    }

    pub(super) fn contains(&self, pointer: u64) -> bool {
        pointer > self.0.start && pointer - self.0.start <= self.0.size
    }

    /// A stack that disarms itself never counts as being in use.
    pub(super) fn is_in_use(&self, pointer: u64) -> bool {
        self.0.flags & AUTODISARM == 0 && self.contains(pointer)
    }

    /// Its top, if a handler can switch to it.
    pub(super) fn top_if_free(&self, pointer: u64) -> Option<u64> {
        (self.0.size != 0 && !self.is_in_use(pointer))
            .then(|| self.0.start.wrapping_add(self.0.size))
    }

    /// What a frame records.
    pub(super) fn saved(&self) -> Stack {
        self.0
    }

    pub(super) fn handler_started(&mut self) {
        if self.0.flags & AUTODISARM != 0 {
            *self = Self::default();
        }
    }

    pub fn describe(&self, pointer: u64) -> Stack {
        let state =
            if self.0.size == 0 { DISABLE } else { ON_STACK * u32::from(self.is_in_use(pointer)) };
        Stack::new(self.0.start, self.0.size, state | self.0.flags & AUTODISARM)
    }

    pub fn set(&mut self, new: Stack, pointer: u64) -> Result<(), Errno> {
        self.0 = match new.flags & !AUTODISARM {
            _ if self.is_in_use(pointer) => return Err(Errno::PERM),
            DISABLE => Stack::new(0, 0, new.flags),
            0 | ON_STACK if new.size < MINIMUM_SIZE => return Err(Errno::NOMEM),
            0 | ON_STACK => Stack::new(new.start, new.size, new.flags),
            _ => return Err(Errno::INVAL),
        };
        Ok(())
    }
}
