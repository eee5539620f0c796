//! The tool's `thread_local` variables on the program's threads.
//!
//! Cotter hands one thread's TLS on to the next, and libc never sees either end. So the tool's
//! destructors are kept here, and its variables are put back as they were at first.

use std::cell::RefCell;
use std::ffi::{CStr, c_void};
use std::mem::ManuallyDrop;
use std::os::unix::ffi::OsStrExt;

use crate::ffi;
use crate::loader::TOOL_PATH;
use crate::threads::PIN_IsApplicationThread;

thread_local! {
    /// Functions and their objects, oldest first.
    static DESTRUCTORS: ManuallyDrop<RefCell<Vec<(u64, u64)>>> = const { ManuallyDrop::new(RefCell::new(Vec::new())) };
}

/// The tool's `__cxa_thread_atexit`.
pub extern "C" fn cotter_at_thread_exit(destructor: u64, object: u64, library: u64) -> i32 {
    unsafe extern "C" {
        fn __cxa_thread_atexit_impl(destructor: u64, object: u64, library: u64) -> i32;
    }
    if !PIN_IsApplicationThread() {
        // SAFETY: the arguments are the compiler's.
        return unsafe { __cxa_thread_atexit_impl(destructor, object, library) };
    }
    DESTRUCTORS.with(|all| all.borrow_mut().push((destructor, object)));
    0
}

/// Destroys those of the calling thread.
pub fn destroy() {
    while let Some((destructor, object)) = DESTRUCTORS.with(|all| all.borrow_mut().pop()) {
        ffi::call(destructor, &[object]);
    }
}

/// Leaves the calling thread's as a new thread must find them.
pub fn renew() {
    unsafe extern "C" fn reset(image: *mut libc::dl_phdr_info, _: usize, _: *mut c_void) -> i32 {
        // SAFETY: the loader describes a library and this thread's block for it, which is as large
        // as the segment says. The tool has been told that the thread is over.
        unsafe {
            let (image, tool) = (&*image, TOOL_PATH.get().map(|it| it.as_os_str().as_bytes()));
            if Some(CStr::from_ptr(image.dlpi_name).to_bytes()) != tool {
                return 0;
            }
            let segments = std::slice::from_raw_parts(image.dlpi_phdr, image.dlpi_phnum.into());
            let block = image.dlpi_tls_data.cast::<u8>();
            if let Some(first) = segments.iter().find(|it| it.p_type == libc::PT_TLS)
                && !block.is_null()
            {
                block.write_bytes(0, first.p_memsz as usize);
                block.copy_from((image.dlpi_addr + first.p_vaddr) as _, first.p_filesz as usize);
            }
        }
        1
    }
    destroy();
    // SAFETY: the visitor needs no data.
    unsafe { libc::dl_iterate_phdr(Some(reset), std::ptr::null_mut()) };
}
