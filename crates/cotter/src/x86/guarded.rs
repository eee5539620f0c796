//! Accesses that may fault, and then report it instead of raising a signal.

use std::arch::global_asm;

use super::switch::label;
use super::vector::VectorState;

global_asm!(
    r#"
    .irp name, cotter_copy, cotter_vectors_from_image, cotter_vectors_to_image, cotter_guard_failed
        .globl \name
        .hidden \name
    .endr
    .p2align 4
cotter_copy:
    mov rcx, rdx
    rep movsb
    mov eax, 1
    ret
cotter_vectors_from_image:
    mov eax, edx
    xor edx, edx
    xrstor64 [rsi]
    call cotter_save_vectors
    mov eax, 1
    ret
cotter_guard_failed:
    xor eax, eax
    ret
cotter_vectors_to_image:
    mov r8d, edx
    call cotter_restore_vectors
    mov eax, r8d
    xor edx, edx
    xsave64 [rsi]
    jmp cotter_save_vectors
    "#,
);

unsafe extern "sysv64" {
    /// Returns whether every byte was copied.
    #[link_name = "cotter_copy"]
    pub fn copy(to: *mut u8, from: *const u8, length: usize) -> bool;
    /// Loads `components` of an XSAVE image, by way of the processor. Returns whether it was valid.
    #[link_name = "cotter_vectors_from_image"]
    pub(super) fn vectors_from_image(
        state: &mut VectorState,
        image: *const u8,
        components: u32,
    ) -> bool;
    /// The other way round, which cannot fail.
    #[link_name = "cotter_vectors_to_image"]
    pub(super) fn vectors_to_image(state: &mut VectorState, image: *mut u8, components: u32);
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
