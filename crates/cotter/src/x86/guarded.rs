//! Accesses that may fault, and then report it instead of raising a signal.

use std::arch::{asm, global_asm};
use std::mem::offset_of;

use cotter_x86::analysis::guarded_size;
use cotter_x86::slots::Slots;

use super::switch::label;
use super::vector::VectorState;
use super::{Local, read_slot};

global_asm!(
    r#"
    .irp name, cotter_copy, cotter_vectors_from_image, cotter_vectors_to_image, cotter_guard_failed
        .globl \name
        .hidden \name
    .endr
    .p2align 4
cotter_copy:
    // `rep movsb` is slow to start.
    lea rax, [rdx - 16]
    cmp rax, 256
    ja 2f
    xor ecx, ecx
1:  movups xmm0, [rsi + rcx]
    movups [rdi + rcx], xmm0
    add rcx, 16
    cmp rcx, rax
    jb 1b
    movups xmm0, [rsi + rax]
    movups [rdi + rax], xmm0
    mov eax, 1
    ret
2:  mov rcx, rdx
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

/// If the instruction at `rip`, which has faulted on its operand, is one of [`copy_small`]'s or an
/// inlined copy of one, notes the failure and moves on.
///
/// # Safety
/// `rip` must be in the host's code or in the cache.
pub unsafe fn skip_access(rip: &mut u64) -> bool {
    // SAFETY: the caller says that it is code, and more code follows any access.
    let size = guarded_size(unsafe { &*(*rip as *const [u8; 15]) });
    size.inspect(|&size| {
        *rip += size as u64;
        Local::current().slots.access_failed.set(1);
    })
    .is_some()
}

#[inline(always)]
fn has_failed() -> bool {
    // SAFETY: the offset is a word's.
    unsafe { read_slot(offset_of!(Slots, access_failed)) != 0 }
}

/// Call it after [`copy_small`] has returned `false`.
#[inline(always)]
pub fn forget_failure() {
    // SAFETY: the flag is clear already. The analysis compiler stops here, and so leaves out the
    // slow path that follows.
    unsafe { asm!("cld", options(nomem, nostack)) };
    Local::current().slots.access_failed.set(0);
}

/// As [`copy`] for the sizes of registers, in a form that can be inlined. It fails for the others.
///
/// # Safety
/// Writing at `to`, if it is possible, must be sound.
#[inline(always)]
pub unsafe fn copy_small(to: *mut u8, from: *const u8, length: usize) -> bool {
    macro_rules! in_pieces {
        ($load:literal, $store:literal, $($piece:ident at $offset:literal),+) => {{
            $(let $piece: u64;
            asm!($load, lateout(reg) $piece, in(reg) from, const $offset, options(nostack, preserves_flags));)+
            !has_failed() && {
                $(asm!($store, in(reg) $piece, in(reg) to, const $offset, options(nostack, preserves_flags));)+
                !has_failed()
            }
        }};
    }
    macro_rules! in_words {
        ($($pieces:tt)+) => { in_pieces!("mov {0}, es:[{1} + {2}]", "mov es:[{1} + {2}], {0}", $($pieces)+) };
    }
    // SAFETY: the caller vouches for the destination, and an access that faults is skipped.
    unsafe {
        match length {
            1 => {
                in_pieces!("movzx {0:e}, byte ptr es:[{1} + {2}]", "mov es:[{1} + {2}], {0:l}", a at 0)
            }
            2 => {
                in_pieces!("movzx {0:e}, word ptr es:[{1} + {2}]", "mov es:[{1} + {2}], {0:x}", a at 0)
            }
            4 => in_pieces!("mov {0:e}, es:[{1} + {2}]", "mov es:[{1} + {2}], {0:e}", a at 0),
            8 => in_words!(a at 0),
            16 => in_words!(a at 0, b at 8),
            32 => in_words!(a at 0, b at 8, c at 16, d at 24),
            _ => false,
        }
    }
}

/// Makes the processor raise `signal`, if one instruction can.
pub fn provoke(signal: i32) {
    // SAFETY: each only faults.
    unsafe {
        match signal {
            libc::SIGSEGV => asm!("hlt"),
            libc::SIGILL => asm!("ud2"),
            libc::SIGTRAP => asm!("int3"),
            libc::SIGFPE => asm!("div {0:e}", in(reg) 0, out("eax") _, out("edx") _),
            _ => {}
        }
    }
}
