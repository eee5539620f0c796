//! The instructions between a probe's stub and the host's code, and back to a function of either world.

use std::arch::{asm, global_asm};
use std::mem::offset_of;

use cotter_x86::probe::Footprint;
use cotter_x86::probe::stub::SPARED_STACK;

use super::Registers;
use super::switch::label;

/// How many words above a return address go along as a function's arguments.
pub const STACK_ARGUMENTS: usize = 32;

global_asm!(
    r#"
    .macro cotter_each_scratch macro, base
        \macro \base, rcx, 1
        \macro \base, rdx, 2
        \macro \base, rsi, 6
        \macro \base, rdi, 7
        .irp n, 8,9,10,11
            \macro \base, r\n, \n
        .endr
    .endm
    .macro cotter_each_preserved macro, base
        \macro \base, rbx, 3
        .irp n, 12,13,14,15
            \macro \base, r\n, \n
        .endr
    .endm
    .macro cotter_put base, register, number
        mov [\base + 8 * \number], \register
    .endm
    .macro cotter_get base, register, number
        mov \register, [\base + 8 * \number]
    .endm

    // The hook is in rax. On the stack are rbp, the flags, the way back to the stub, and rax.
    .macro cotter_open_frame size, alignment
        mov rbp, rsp
        sub rsp, \size
        and rsp, -\alignment
        cotter_each_scratch cotter_put, rsp
        cotter_each_preserved cotter_put, rsp
        mov rcx, [rbp]
        cotter_put rsp, rcx, 5
        mov rcx, [rbp + 24]
        cotter_put rsp, rcx, 0
        lea rcx, [rbp + 32 + {spared}]
        cotter_put rsp, rcx, 4
        mov rcx, [rax + {address}]
        mov [rsp + {rip}], rcx
    .endm
    .macro cotter_close_frame
        cotter_get rsp, rcx, 5
        mov [rbp], rcx
        cotter_get rsp, rcx, 0
        mov [rbp + 24], rcx
        cotter_each_scratch cotter_get, rsp
        cotter_each_preserved cotter_get, rsp
        mov rsp, rbp
        pop rbp
    .endm
    .macro cotter_leaf_bridge has_vectors
        push rax
        push rbp
        mov rbp, rax
        lahf
        seto al
        mov [rsp + 8], rax
        mov rax, rbp
        cotter_open_frame (144+256*\has_vectors), 16
        .if \has_vectors
            .irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15
                movaps [rsp + 144 + 16 * \n], xmm\n
            .endr
        .endif
        mov rdi, rsp
        mov rsi, [rax + {data}]
        call [rax + {function}]
        .if \has_vectors
            .irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15
                movaps xmm\n, [rsp + 144 + 16 * \n]
            .endr
        .endif
        cotter_close_frame
        pop rax
        add al, 127
        sahf
        ret
    .endm

    .irp name, cotter_bridge_integers, cotter_bridge_vectors, cotter_bridge_all, cotter_invoke, cotter_on_stack
        .globl \name
        .hidden \name
    .endr
    .p2align 4
cotter_bridge_integers:
    cotter_leaf_bridge 0
    .p2align 4
cotter_bridge_vectors:
    cotter_leaf_bridge 1

    .p2align 4
cotter_bridge_all:
    pushfq
    push rbp
    cotter_open_frame {size}, 64
    mov rcx, [rbp + 8]
    mov [rsp + {flags}], rcx
    cld
    rdfsbase rcx
    mov [rsp + {fs_base}], rcx
    rdgsbase rcx
    mov [rsp + {gs_base}], rcx
    mov rbx, rax
    .irp n, 0,1,2,3,4,5,6,7
        mov qword ptr [rsp + {vectors} + {header} + 8 * \n], 0
    .endr
    lea rdi, [rsp + {vectors}]
    call cotter_save_vectors
    mov rdi, rsp
    mov rsi, [rbx + {data}]
    call [rbx + {function}]
    lea rdi, [rsp + {vectors}]
    call cotter_restore_vectors
    mov rcx, [rsp + {flags}]
    mov [rbp + 8], rcx
    cotter_close_frame
    popfq
    ret

    // It takes the registers, the function, the stack's arguments, the disguise and its frame.
    .p2align 4
cotter_invoke:
    .irp register, rbp, rbx, r12, r13, r14, r15, rdi, rsi, rcx
        push \register
    .endr
    sub rsp, {argument_bytes}
    xor eax, eax
1:  mov r9, [rdx + rax]
    mov [rsp + rax], r9
    add eax, 8
    cmp eax, {argument_bytes}
    jb 1b
    mov rbp, r8
    mov rbx, rdi
    add rdi, {vectors}
    call cotter_restore_vectors
    cotter_get rbx, rax, 0
    cotter_each_scratch cotter_get, rbx
    cmp qword ptr [rsp + {argument_bytes}], 0
    jne 2f
    call [rsp + {argument_bytes} + 8]
    jmp 4f
2:  lea rbx, [rip + 3f]
    .irp n, 12,13,14,15
        mov r\n, rbx
    .endr
    push [rsp + {argument_bytes}]
    jmp [rsp + {argument_bytes} + 16]
3:  add rsp, 8
4:  mov rbx, [rsp + {argument_bytes} + 16]
    cotter_put rbx, rax, 0
    cotter_each_scratch cotter_put, rbx
    lea rdi, [rbx + {vectors}]
    call cotter_save_vectors
    add rsp, {argument_bytes} + 24
    .irp register, r15, r14, r13, r12, rbx, rbp
        pop \register
    .endr
    ret

cotter_on_stack:
    .cfi_startproc
    push rbp
    .cfi_def_cfa_offset 16
    .cfi_offset rbp, -16
    mov rbp, rsp
    .cfi_def_cfa_register rbp
    test rdx, rdx
    cmovnz rsp, rdx
    call rsi
    leave
    .cfi_def_cfa rsp, 8
    ret
    .cfi_endproc
    "#,
    spared = const SPARED_STACK,
    function = const offset_of!(Hook, function),
    data = const offset_of!(Hook, data),
    address = const offset_of!(Hook, address),
    size = const size_of::<Registers>(),
    rip = const offset_of!(Registers, rip),
    flags = const offset_of!(Registers, flags),
    fs_base = const offset_of!(Registers, fs_base),
    gs_base = const offset_of!(Registers, gs_base),
    vectors = const offset_of!(Registers, vectors),
    header = const super::vector::STATE_HEADER,
    argument_bytes = const 8 * STACK_ARGUMENTS,
);

type Work<'a> = &'a mut dyn FnMut();

unsafe extern "sysv64" {
    fn cotter_bridge_integers();
    fn cotter_bridge_vectors();
    fn cotter_bridge_all();
    /// Calls `function` with the scratch and vector registers in `registers`, and leaves there those
    /// that it returns with. Unless `disguise` is zero, the function sees that as its return address,
    /// and `frame` in RBP. The instruction there must call the address in a preserved register.
    #[link_name = "cotter_invoke"]
    pub fn invoke(
        registers: &mut Registers,
        function: u64,
        stack: &[u64; STACK_ARGUMENTS],
        disguise: u64,
        frame: u64,
    );
    fn cotter_on_stack(work: *mut (), start: extern "sysv64" fn(*mut ()), top: u64);
}

/// What a stub enters. Its function gets the saved registers, and the data. They are whole
/// [`Registers`] only for [`Footprint::Anything`], and otherwise end with RIP.
#[repr(C)]
pub struct Hook {
    bridge: u64,
    function: u64,
    data: u64,
    address: u64,
}

impl Hook {
    /// `address` is the probe's, and `footprint` the function's.
    pub fn new(address: u64, footprint: Footprint, function: u64, data: u64) -> Self {
        let bridge = match footprint {
            Footprint::Integers => label!(cotter_bridge_integers),
            Footprint::Vectors => label!(cotter_bridge_vectors),
            Footprint::Anything => label!(cotter_bridge_all),
        };
        Self { bridge, function, data, address }
    }
}

/// Runs `work` on the stack that ends at `top`, or else on this one. The compiler cannot move any of
/// it, such as a look at TLS, out of the call.
///
/// # Safety
/// The stack must be free, and aligned to 16.
pub unsafe fn on_stack(top: Option<u64>, mut work: Work) {
    extern "sysv64" fn start(work: *mut ()) {
        // SAFETY: it is the argument below.
        unsafe { (*work.cast::<Work>())() }
    }
    // SAFETY: the caller vouches for the stack.
    unsafe { cotter_on_stack((&raw mut work).cast(), start, top.unwrap_or(0)) }
}

/// The FS and GS bases.
pub fn segment_bases() -> [u64; 2] {
    let (fs, gs);
    // SAFETY: it only reads registers.
    unsafe {
        asm!("rdfsbase {}", "rdgsbase {}", out(reg) fs, out(reg) gs, options(nostack, preserves_flags))
    };
    [fs, gs]
}

/// # Safety
/// The code that runs next must be of the world that these are of, or use no TLS.
pub unsafe fn set_segment_bases([fs, gs]: [u64; 2]) {
    // SAFETY: the caller says so.
    unsafe {
        asm!("wrfsbase {}", "wrgsbase {}", in(reg) fs, in(reg) gs, options(nostack, preserves_flags))
    };
}
