//! A kick that comes later, for a thread that is let run although a signal waits for it.

use libc::{
    CLOCK_MONOTONIC, SIGEV_THREAD_ID, SYS_timer_create, SYS_timer_delete, SYS_timer_settime,
};

use super::SigInfo;
use super::catch::KICK;
use crate::linux::sys::{self, address_of};

const DELAY_NANOSECONDS: u64 = 2_000_000;
/// Tells these timers' signals from the guest's.
const MARK: u64 = u64::from_le_bytes(*b"cotter!!");

/// Dropping it calls the kick off.
pub struct Reminder(u64);

impl Reminder {
    pub fn set() -> Option<Self> {
        let event = [MARK, KICK as u64 | (SIGEV_THREAD_ID as u64) << 32, sys::tid(), 0, 0, 0, 0, 0];
        let (mut id, times) = (0u64, [0, 0, 0, DELAY_NANOSECONDS]);
        // SAFETY: the pointers are to the kernel's `sigevent`, `timer_t` and `itimerspec`.
        unsafe {
            let arguments = [CLOCK_MONOTONIC as u64, address_of(&event), &raw mut id as u64];
            sys::call(SYS_timer_create, &arguments).ok()?;
            let timer = Self(id);
            sys::call(SYS_timer_settime, &[id, 0, address_of(&times)]).ok().map(|_| timer)
        }
    }

    pub(super) fn has_sent(info: &SigInfo) -> bool {
        let value = bytemuck::pod_read_unaligned::<u64>(&bytemuck::bytes_of(info)[24..32]);
        (info.signal, info.code, value) == (KICK, libc::SI_TIMER, MARK)
    }
}

impl Drop for Reminder {
    fn drop(&mut self) {
        // SAFETY: the timer is this value's.
        let _ = unsafe { sys::call(SYS_timer_delete, &[self.0]) };
    }
}
