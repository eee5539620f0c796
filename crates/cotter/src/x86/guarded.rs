//! Accesses that may fault, and then report it instead of raising a signal.

use std::arch::global_asm;

use super::switch::label;

global_asm!(
    r#"
    .irp name, cotter_copy, cotter_load_vectors, cotter_guard_failed
        .globl \name
        .hidden \name
    .endr
    .p2align 4
cotter_copy:
    mov rcx, rdx
    rep movsb
    mov eax, 1
    ret
cotter_load_vectors:
    mov r8, rdx
    mov eax, esi
    xor edx, edx
    xrstor64 [rdi]
    mov eax, ecx
    xsave64 [r8]
    ldmxcsr [rip + {mxcsr}]
    mov eax, 1
    ret
cotter_guard_failed:
    xor eax, eax
    ret
    "#,
    mxcsr = sym super::vector::DEFAULT_MXCSR,
);

unsafe extern "sysv64" {
    /// Returns whether every byte was copied.
    #[link_name = "cotter_copy"]
    pub fn copy(to: *mut u8, from: *const u8, length: usize) -> bool;
    /// Passes vector state through the processor: loads the components `loaded` of the image at
    /// `from`, and saves the components `saved` at `to`. Returns whether the image was valid.
    #[link_name = "cotter_load_vectors"]
    pub(super) fn transfer_vectors(from: *const u8, loaded: u32, to: *mut u8, saved: u32) -> bool;
    fn cotter_guard_failed();
}

/// For a signal handler: if `rip` is in one of these routines, makes it return `false`.
pub fn recover(rip: &mut u64) -> bool {
    let is_guarded = (label!(copy)..label!(cotter_guard_failed)).contains(rip);
    if is_guarded {
        *rip = label!(cotter_guard_failed);
    }
    is_guarded
}
