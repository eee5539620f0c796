//! A thread's last steps in the host.
//!
//! Only `rt_sigreturn` sets all registers and the signal mask at once. Nothing tells when the kernel
//! has read its frame, so the frames and the code lie apart from the host, and stay when that goes.

use std::ops::Range;
use std::sync::Mutex;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};

use crate::engine::{Thread, lock};
use crate::linux::mapping::{self, Mapping, PAGE};
use crate::linux::{host_tls, sys};
use crate::message::fatal;
use crate::x86::frame_image::FrameImage;
use crate::x86::{handover, kernel_call};

/// How far below the host's area the landing starts.
pub const LANDING_ROOM: u64 = 1 << 30;

/// Its code, a page for the counts, and the frames.
static MEMORY: Mutex<Option<Mapping>> = Mutex::new(None);

/// The counts of the threads that have a frame, and of those that have yet to leave the host.
#[derive(Clone, Copy)]
pub struct Landing(&'static [AtomicU64; 2]);

fn frame_bytes() -> u64 {
    (FrameImage::size() as u64 + 1024).next_multiple_of(64)
}

/// The code that threads may still be in after a detach.
pub fn code() -> Range<u64> {
    lock(&MEMORY).as_ref().map_or(0..0, |memory| memory.start()..memory.start() + PAGE)
}

impl Landing {
    /// No thread may be in an earlier one.
    pub fn prepare(threads: usize) -> Self {
        let size = (2 * PAGE + threads as u64 * frame_bytes()).next_multiple_of(PAGE);
        let mut slot = lock(&MEMORY);
        *slot = None;
        let start = mapping::host_area().start - LANDING_ROOM / 2;
        let made =
            Mapping::executable(Some(start), size).or_else(|_| Mapping::executable(None, size));
        let memory =
            slot.insert(made.unwrap_or_else(|error| fatal!("no memory to detach with: {error}")));
        let code = handover::landing_code();
        // SAFETY: the memory is new.
        unsafe { (memory.start() as *mut u8).copy_from_nonoverlapping(code.as_ptr(), code.len()) };
        drop(slot);
        let landing = Self::current();
        landing.0[1].store(threads as u64, Release);
        landing
    }

    fn current() -> Self {
        // SAFETY: the page is kept for these words until the next detach.
        Self(unsafe { &*((code().end) as *const [AtomicU64; 2]) })
    }

    pub fn await_all(self) {
        while self.0[1].load(Acquire) != 0 {
            std::thread::sleep(std::time::Duration::from_micros(20));
        }
    }
}

impl Thread {
    /// Makes the thread go on natively. Signals must be blocked.
    pub(super) fn land(&mut self) -> ! {
        let (Landing([taken, remaining]), code) = (Landing::current(), code());
        let top = code.end + PAGE + (taken.fetch_add(1, AcqRel) + 1) * frame_bytes();
        let frame = self.write_return_frame(top);
        self.hand_back_restrictions();
        self.leave_host_for_good();
        self.seat.tid.store(0, Release);
        let bases = [self.context.fs_base, self.context.gs_base];
        // SAFETY: the frame has the guest's exact state, and nothing needs this thread any more.
        unsafe { handover::leave(code.start, frame, bases, &self.seat.vacant, remaining) }
    }
}

/// Ends the calling thread, which is the host's last, and unmaps the host if asked to.
pub fn end_thread(unmaps_host: bool) -> ! {
    sys::block_all_signals();
    host_tls::release_kernel_registrations();
    if !unmaps_host {
        kernel_call::exit(libc::SYS_exit, 0, &Default::default());
    } else if code().is_empty() {
        Landing::prepare(0);
    }
    // SAFETY: no other thread has anything to do with the host.
    unsafe { handover::vanish(code().start, mapping::host_area()) }
}
