//! The instructions by which a native thread comes to the host, and goes back.

use std::arch::{asm, global_asm};
use std::mem::offset_of;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicU64};

use super::switch::label;
use super::vector::VectorState;
use crate::engine::Thread;

global_asm!(
    r#"
    .irp name, cotter_arrive, cotter_landing, cotter_vanish, cotter_landing_end
        .globl \name
        .hidden \name
    .endr
cotter_arrive:
    mov rdi, [rsp + {vectors}]
    call cotter_save_vectors
    mov rdi, [rsp + {argument}]
    push 0
    jmp [rsp + 8 + {start}]

    // These are copied out of the host.
cotter_landing:
    wrfsbase rdi
    wrgsbase rsi
    mov rsp, rdx
    mov byte ptr [r8], 1
    lock dec qword ptr [r9]
    mov eax, {sigreturn}
    syscall
cotter_vanish:
    mov eax, {munmap}
    syscall
    mov eax, {exit}
    xor edi, edi
    syscall
cotter_landing_end:
    "#,
    vectors = const offset_of!(Arrival, vectors),
    argument = const offset_of!(Arrival, argument),
    start = const offset_of!(Arrival, start),
    sigreturn = const libc::SYS_rt_sigreturn,
    munmap = const libc::SYS_munmap,
    exit = const libc::SYS_exit,
);

unsafe extern "sysv64" {
    fn cotter_arrive();
    fn cotter_landing();
    fn cotter_vanish();
    fn cotter_landing_end();
}

/// What [`arrival_routine`] finds at the stack pointer.
#[repr(C)]
pub struct Arrival {
    /// Where the thread's vector registers go, before any code can change them.
    pub vectors: *mut VectorState,
    pub start: extern "sysv64" fn(&'static mut Thread) -> !,
    pub argument: &'static mut Thread,
}

pub fn arrival_routine() -> u64 {
    label!(cotter_arrive)
}

/// What [`leave`] and [`vanish`] need a copy of.
pub fn landing_code() -> &'static [u8] {
    let length = label!(cotter_landing_end) - label!(cotter_landing);
    // SAFETY: it is the code above.
    unsafe { std::slice::from_raw_parts(label!(cotter_landing) as *const u8, length as usize) }
}

/// Sets the FS and GS bases, says that the thread has left, and returns through a signal frame.
///
/// # Safety
/// `landing` must be a copy of [`landing_code`], and `frame` a valid one.
pub unsafe fn leave(
    landing: u64,
    frame: u64,
    [fs, gs]: [u64; 2],
    vacant: &AtomicBool,
    remaining: &AtomicU64,
) -> ! {
    // SAFETY: the caller says so.
    unsafe {
        asm!(
            "jmp rax",
            in("rax") landing, in("rdi") fs, in("rsi") gs, in("rdx") frame,
            in("r8") vacant.as_ptr(), in("r9") remaining.as_ptr(), options(noreturn),
        )
    }
}

/// Unmaps `memory`, and ends the thread.
///
/// # Safety
/// `landing` must be a copy of [`landing_code`], and nothing may use the memory.
pub unsafe fn vanish(landing: u64, memory: Range<u64>) -> ! {
    let code = landing + (label!(cotter_vanish) - label!(cotter_landing));
    // SAFETY: the caller says so.
    unsafe {
        asm!("jmp rax", in("rax") code, in("rdi") memory.start, in("rsi") memory.end - memory.start, options(noreturn))
    }
}
