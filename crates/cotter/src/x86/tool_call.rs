//! Letting a routine's own code take over from the inlined copy, on the engine's stack.

use std::arch::{asm, global_asm};
use std::mem::offset_of;

use super::Local;

global_asm!(
    r#"
    .irp name, cotter_call_tool, cotter_tool_returned
        .globl \name
        .hidden \name
    .endr
    .p2align 4
cotter_call_tool:
    .cfi_startproc
    .cfi_undefined rip
    .irp register, rbx,rbp,r12,r13,r14,r15
        push \register
    .endr
    push gs:[{way_back}]
    mov gs:[{way_back}], rsp
    mov rsi, [rdi + {words}]
    mov rcx, [rdi + {word_count}]
    jrcxz 2f
1:  mov rax, [rsi]
    mov rdx, [rsi + 8]
    mov [rax], rdx
    add rsi, 16
    dec rcx
    jnz 1b
2:  mov rsi, [rdi + {vectors}]
    test rsi, rsi
    jz 3f
    .irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15
        movups xmm\n, [rsi + 16 * \n]
    .endr
3:  mov rax, [rdi + {address}]
    mov gs:[{target}], rax
    mov rax, [rdi + {flags}]
    add al, 127
    sahf
    mov rsp, [rdi + {home}]
    lea rsp, [rsp + 8]
    call 4f
cotter_tool_returned:
    mov rsp, gs:[{way_back}]
    pop gs:[{way_back}]
    .irp register, r15,r14,r13,r12,rbp,rbx
        pop \register
    .endr
    ret
4:  .set cotter_offset, 0
    .irp register, rax,rcx,rdx,rbx,rsp,rbp,rsi,rdi,r8,r9,r10,r11,r12,r13,r14,r15
        .ifnc \register,rdi
            mov \register, [rdi + cotter_offset]
        .endif
        .set cotter_offset, cotter_offset + 8
    .endr
    mov rdi, [rdi + 56]
    jmp gs:[{target}]
    .cfi_endproc
    "#,
    way_back = const offset_of!(Local, way_back),
    target = const offset_of!(Local, target),
    words = const offset_of!(Takeover, words),
    word_count = const offset_of!(Takeover, word_count),
    vectors = const offset_of!(Takeover, vectors),
    address = const offset_of!(Takeover, address),
    flags = const offset_of!(Takeover, flags),
    home = const offset_of!(Takeover, home),
);

/// A routine's state in the middle of its work.
#[repr(C)]
pub struct Takeover {
    pub gprs: [u64; 16],
    pub address: u64,
    /// As `lahf` and `seto` leave them in AX.
    pub flags: u64,
    /// Where its return address goes.
    pub home: u64,
    /// Its frame, as addresses and values.
    pub words: *const [u64; 2],
    pub word_count: usize,
    /// Null if it holds nothing in them.
    pub vectors: *const [u128; 16],
}

unsafe extern "sysv64" {
    /// Returns what the routine does.
    #[link_name = "cotter_call_tool"]
    pub fn take_over(state: &Takeover) -> u64;
    fn cotter_tool_returned() -> !;
}

/// Makes the innermost [`take_over`] return at once.
///
/// # Safety
/// The frames in between must need no dropping.
pub unsafe fn abandon() -> ! {
    // SAFETY: the routine restores the stack and the registers that its caller relies on.
    unsafe { asm!("jmp {}", sym cotter_tool_returned, options(noreturn)) }
}

/// A place for a routine's frame, aligned as a stack is at a function's entry, that leaves the
/// calling function and those that it calls room above it.
#[inline(always)]
pub fn frame_home() -> u64 {
    const ROOM: u64 = 16 << 10;
    let here: u64;
    // SAFETY: it only reads a register.
    unsafe { asm!("mov {}, rsp", out(reg) here, options(nomem, nostack, preserves_flags)) };
    (here - ROOM) & !15 | 8
}

/// A condition's result, made on two separate paths. The analysis compiler can then let the
/// condition's own branches lead to the call.
#[inline(always)]
pub fn verdict(holds: bool) -> u64 {
    let result;
    // SAFETY: each only sets a register.
    unsafe {
        if holds {
            std::hint::cold_path();
            asm!("mov eax, 1", out("rax") result, options(nomem, nostack, preserves_flags));
        } else {
            asm!("mov eax, 0", out("rax") result, options(nomem, nostack, preserves_flags));
        }
    }
    result
}

/// An instruction that the analysis compiler escapes at.
#[inline(always)]
pub fn mark_escape() {
    // SAFETY: the direction flag is clear already.
    unsafe { asm!("cld", options(nostack, preserves_flags)) };
}
