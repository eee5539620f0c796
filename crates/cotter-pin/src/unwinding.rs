//! Letting the system's libunwind walk the program's stack.
//!
//! libunwind finds unwinding rules through `dl_iterate_phdr`, which knows only the tool's side of
//! the process. So its pointer to that function is changed to one that lists both sides.

use std::ffi::{CStr, c_void};
use std::sync::Once;

use libc::{Elf64_Ehdr, Elf64_Phdr, PF_W, PROT_READ, PROT_WRITE, PT_LOAD, dl_phdr_info};

use crate::context::{Pointer, SIGNAL_ORDER};
use crate::ffi::write_bytes;

type Visitor = unsafe extern "C" fn(*mut dl_phdr_info, usize, *mut c_void) -> i32;

const PAGE: usize = 4096;

unsafe extern "C" fn visit_both_sides(visit: Visitor, data: *mut c_void) -> i32 {
    let visit_image = |image: cotter::Image| {
        let file = image.data();
        // SAFETY: the file has been parsed, so it has an ELF header. Zeros are a valid description,
        // and the visitor is the caller's.
        unsafe {
            let header = file.as_ptr().cast::<Elf64_Ehdr>().read_unaligned();
            let mut info = dl_phdr_info {
                dlpi_addr: image.bias(),
                dlpi_name: c"".as_ptr(),
                dlpi_phdr: file.as_ptr().wrapping_add(header.e_phoff as usize).cast(),
                dlpi_phnum: header.e_phnum,
                ..std::mem::zeroed()
            };
            visit(&mut info, std::mem::offset_of!(dl_phdr_info, dlpi_adds), data)
        }
    };
    let stopped = cotter::images().into_iter().map(visit_image).find(|&result| result != 0);
    // SAFETY: the arguments are the caller's.
    stopped.unwrap_or_else(|| unsafe { libc::dl_iterate_phdr(Some(visit), data) })
}

unsafe extern "C" fn divert_in(library: *mut dl_phdr_info, _: usize, _: *mut c_void) -> i32 {
    // SAFETY: the loader describes a library that is mapped. It was bound at once, so its table has
    // the function's address, and the replacement has the same signature.
    unsafe {
        let library = &*library;
        if !CStr::from_ptr(library.dlpi_name).to_string_lossy().contains("/libunwind") {
            return 0;
        }
        let segments = std::slice::from_raw_parts(library.dlpi_phdr, library.dlpi_phnum.into());
        let is_data = |it: &&Elf64_Phdr| it.p_type == PT_LOAD && it.p_flags & PF_W != 0;
        for segment in segments.iter().filter(is_data) {
            let start = (library.dlpi_addr + segment.p_vaddr) as usize;
            let end = start + segment.p_filesz as usize;
            for word in start.div_ceil(8)..end / 8 {
                let slot = (8 * word) as *mut *const ();
                if *slot == libc::dl_iterate_phdr as *const ()
                    && libc::mprotect((8 * word / PAGE * PAGE) as _, PAGE, PROT_READ | PROT_WRITE)
                        == 0
                {
                    *slot = visit_both_sides as *const ();
                }
            }
        }
    }
    0
}

/// libunwind's `unw_context_t` is a `ucontext_t`, of which it reads only these registers.
pub extern "C" fn PIN_GetInitialContextForUnwind(context: Pointer, to: *mut u8) -> i32 {
    static DIVERSION: Once = Once::new();
    DIVERSION.call_once(|| {
        // SAFETY: the visitor needs no data.
        unsafe { libc::dl_iterate_phdr(Some(divert_in), std::ptr::null_mut()) };
    });
    let registers = context.registers();
    let words = [&SIGNAL_ORDER.map(|it| registers[it])[..], &[registers.rip()]].concat();
    let offset = std::mem::offset_of!(libc::ucontext_t, uc_mcontext);
    write_bytes(to.wrapping_add(offset), bytemuck::cast_slice(&words));
    0
}
