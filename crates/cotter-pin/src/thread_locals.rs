//! The destructors of the tool's `thread_local` variables on the program's threads.
//!
//! They are kept here so that those of the last thread can run before the tool's static ones.

use std::cell::RefCell;
use std::mem::ManuallyDrop;

use crate::ffi;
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
    DESTRUCTORS.with(|all| all.take());
}
