//! The system's allocator, with a plain end when memory runs out.
//!
//! Rust's own way is to abort, which would look as if the program had.

use std::alloc::{GlobalAlloc, Layout, System};
use std::io::{self, Write};

const FAILURE: i32 = 125;

struct Heap;

#[global_allocator]
static HEAP: Heap = Heap;

#[cold]
fn run_out() -> ! {
    let _ =
        io::stderr().write_all(b"cotter: out of memory; see ulimit -v, or Pin's memory switches\n");
    // SAFETY: it only ends the process. Unlike `exit`, it runs nothing that might allocate.
    unsafe { libc::_exit(FAILURE) }
}

fn checked(block: *mut u8) -> *mut u8 {
    if block.is_null() { run_out() } else { block }
}

// SAFETY: each call goes to `System` unchanged.
unsafe impl GlobalAlloc for Heap {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller keeps the same contract.
        checked(unsafe { System.alloc(layout) })
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller keeps the same contract.
        checked(unsafe { System.alloc_zeroed(layout) })
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: the caller keeps the same contract.
        checked(unsafe { System.realloc(block, layout, size) })
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller keeps the same contract.
        unsafe { System.dealloc(block, layout) }
    }
}
