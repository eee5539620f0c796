//! Doing for the host's thread-local values what libc does when one of its own threads ends.
//!
//! The guest's threads hand [their TLS](super::host_tls) on to one another, and libc sees none of them end.

use std::ffi::c_void;
use std::sync::LazyLock;

use super::libc_gate::symbol;

const KEYS: usize = 1024;
const DESTRUCTOR_ROUNDS: usize = 4;

/// glibc's record of a `pthread_key_t`, which it publishes for debuggers.
#[repr(C)]
struct Key {
    /// Odd while the key is in use.
    sequence: usize,
    destructor: Option<unsafe extern "C" fn(*mut c_void)>,
}

/// Destroys the calling thread's values, and leaves its TLS as a new thread must find it.
///
/// # Safety
/// No caller may be using a thread-local value.
pub unsafe fn renew() {
    destroy_objects();
    for _ in 0..DESTRUCTOR_ROUNDS {
        if !destroy_keyed_values() {
            break;
        }
    }
    // SAFETY: the visitor needs no data, and the values are over.
    unsafe { libc::dl_iterate_phdr(Some(reset_block), std::ptr::null_mut()) };
}

/// Those of Rust and C++.
fn destroy_objects() {
    static CALL: LazyLock<Option<u64>> = LazyLock::new(|| symbol(c"__call_tls_dtors"));
    if let Some(address) = *CALL {
        // SAFETY: the function has no parameters.
        unsafe { std::mem::transmute::<u64, extern "C" fn()>(address)() };
    }
}

/// Returns whether there were any.
fn destroy_keyed_values() -> bool {
    static TABLE: LazyLock<Option<u64>> = LazyLock::new(|| symbol(c"__pthread_keys"));
    let Some(table) = *TABLE else { return false };
    let mut were_any = false;
    for number in 0..KEYS {
        // SAFETY: the table has so many records, and a key's destructor takes its values.
        unsafe {
            let key = (table as *const Key).add(number).read_volatile();
            // Keys are given out from the lowest up, so no later one has been in use either.
            if key.sequence == 0 {
                break;
            }
            let value = libc::pthread_getspecific(number as _);
            if !value.is_null() {
                were_any = true;
                libc::pthread_setspecific(number as _, std::ptr::null());
                key.destructor.inspect(|destroy| destroy(value));
            }
        }
    }
    were_any
}

unsafe extern "C" fn reset_block(image: *mut libc::dl_phdr_info, _: usize, _: *mut c_void) -> i32 {
    // SAFETY: the loader describes an image and this thread's block for it, which is as large as the
    // segment says.
    unsafe {
        let (image, errno) = (&*image, libc::__errno_location().cast());
        let segments = std::slice::from_raw_parts(image.dlpi_phdr, image.dlpi_phnum.into());
        let block = image.dlpi_tls_data.cast::<u8>();
        // libc's own block has the allocator's caches and pointers that only libc can set.
        if let Some(first) = segments.iter().find(|it| it.p_type == libc::PT_TLS)
            && !block.is_null()
            && !(block..block.add(first.p_memsz as usize)).contains(&errno)
        {
            block.write_bytes(0, first.p_memsz as usize);
            block.copy_from((image.dlpi_addr + first.p_vaddr) as _, first.p_filesz as usize);
        }
    }
    0
}
