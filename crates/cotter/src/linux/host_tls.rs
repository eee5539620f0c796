//! Thread-local storage of the host's libc, for threads that the guest creates.
//!
//! The guest's `clone` must reach the kernel with its own flags, so libc cannot start such a thread.
//! The thread adopts the TLS of a pthread that left by a raw exit and was never joined.

use std::ffi::c_void;
use std::mem::MaybeUninit;
use std::ops::Range;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::sync::atomic::{AtomicI32, AtomicU32};

use rustix::io::Errno;
use rustix::thread::futex;

use super::sys;

#[derive(Clone, Copy, Default)]
pub struct HostTls {
    pub fs_base: u64,
    /// Where libc keeps the thread's id, if the kernel tells.
    tid_address: u64,
    /// What is left of the stack that the TLS was carved from.
    stack_top: Option<u64>,
}

struct Donation {
    tls: HostTls,
    /// The kernel clears this when the donor is gone.
    running: AtomicU32,
}

impl HostTls {
    pub fn of_first_thread() -> Self {
        let mut tid_address = 0;
        let arguments = [libc::PR_GET_TID_ADDRESS as u64, &raw mut tid_address as u64];
        // SAFETY: the pointer is valid. On failure libc keeps a stale id, which is still unique.
        let _ = unsafe { sys::call(libc::SYS_prctl, &arguments) };
        Self { fs_base: crate::x86::fs_base(), tid_address, stack_top: None }
    }

    /// Makes TLS at the top of `stack`, which must be unused. Signals must be blocked.
    pub fn create(stack: Range<u64>) -> Result<Self, Errno> {
        extern "C" fn donate(donation: *mut c_void) -> *mut c_void {
            let donation = donation.cast::<Donation>();
            let stack_top = Some((&raw const donation as u64 - 256) & !15);
            // SAFETY: the creator leaves the donation alone until `running` is clear, and a raw
            // exit frees nothing.
            unsafe {
                (*donation).tls = HostTls { stack_top, ..HostTls::of_first_thread() };
                let _ =
                    sys::call(libc::SYS_set_tid_address, &[&raw const (*donation).running as u64]);
                let _ = sys::call(libc::SYS_exit, &[0]);
            }
            unreachable!("the thread has ended");
        }

        let mut donation = Donation { tls: Self::default(), running: AtomicU32::new(1) };
        let donation = &raw mut donation;
        let (mut attributes, mut thread) = (MaybeUninit::uninit(), MaybeUninit::uninit());
        // SAFETY: the attributes are initialised first, and the stack and donation outlive the donor.
        let error = unsafe {
            libc::pthread_attr_init(attributes.as_mut_ptr());
            libc::pthread_attr_setstack(attributes.as_mut_ptr(), stack.start as _, stack.count());
            libc::pthread_create(thread.as_mut_ptr(), attributes.as_ptr(), donate, donation.cast())
        };
        if error != 0 {
            return Err(Errno::from_raw_os_error(error));
        }
        // SAFETY: the donation is alive, and the donor has finished with it once `running` is clear.
        unsafe {
            while (*donation).running.load(Acquire) != 0 {
                let _ = futex::wait(&(*donation).running, futex::Flags::empty(), 1, None);
            }
            Ok((*donation).tls)
        }
    }

    pub fn stack_top(&self) -> Option<u64> {
        self.stack_top
    }

    /// Tells libc that this TLS now belongs to the calling thread.
    pub fn claim(&self) {
        if self.tid_address != 0 {
            // SAFETY: the word lies in the TLS, which is never freed.
            unsafe { AtomicI32::from_ptr(self.tid_address as _) }.store(sys::tid() as i32, Relaxed);
        }
    }
}

/// Withdraws what the host's libc registered for the first thread, to leave it to the guest's.
pub fn release_kernel_registrations() {
    const RSEQ_SIGNATURE: u64 = super::restartable::USUAL_SIGNATURE as u64;
    const RSEQ_FLAG_UNREGISTER: u64 = 1;
    // SAFETY: the host uses no robust mutex and never joins this thread. The symbols, which glibc
    // has had since it began to register rseq, have these types.
    unsafe {
        let _ = sys::call(libc::SYS_set_robust_list, &[0, 24]);
        let _ = sys::call(libc::SYS_set_tid_address, &[0]);
        let offset = libc::dlsym(libc::RTLD_DEFAULT, c"__rseq_offset".as_ptr()).cast::<i64>();
        let size = libc::dlsym(libc::RTLD_DEFAULT, c"__rseq_size".as_ptr()).cast::<u32>();
        if let (Some(&offset), Some(&size @ 1..)) = (offset.as_ref(), size.as_ref()) {
            let area = crate::x86::fs_base().wrapping_add_signed(offset);
            let unregister = |size: u32| {
                sys::call(
                    libc::SYS_rseq,
                    &[area, size.into(), RSEQ_FLAG_UNREGISTER, RSEQ_SIGNATURE],
                )
            };
            // Some versions publish the size of the features, and register a rounder one.
            let _ = unregister(size.max(32)).or_else(|_| unregister(size.next_multiple_of(32)));
        }
    }
}
