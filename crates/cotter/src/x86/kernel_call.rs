//! The instructions that enter the kernel on the guest's behalf.

use std::arch::{asm, global_asm};
use std::mem::offset_of;
use std::sync::atomic::AtomicBool;

use super::Local;
use super::switch::label;

global_asm!(
    r#"
    .macro cotter_load_arguments
        mov rax, rdi
        mov rdi, [rsi]
        mov rdx, [rsi + 16]
        mov r10, [rsi + 24]
        mov r8, [rsi + 32]
        mov r9, [rsi + 40]
        mov rsi, [rsi + 8]
    .endm

    .macro cotter_load_arguments_32
        mov rax, rdi
        mov ebx, [rsi]
        mov ecx, [rsi + 8]
        mov edx, [rsi + 16]
        mov edi, [rsi + 32]
        mov ebp, [rsi + 40]
        mov esi, [rsi + 24]
    .endm

    .irp name, cotter_int80_call, cotter_int80_rewound, cotter_int80_now, cotter_clone_32, cotter_syscall, cotter_syscall_check, cotter_syscall_done, cotter_syscall_stopped, cotter_int80, cotter_int80_check, cotter_int80_done, cotter_int80_stopped, cotter_clone
        .globl \name
        .hidden \name
    .endr
    .p2align 4
cotter_syscall:
    cotter_load_arguments
    // The instruction sets rcx, which tells a call that the kernel rewound from one not yet made.
    xor ecx, ecx
cotter_syscall_check:
    cmp byte ptr gs:[{attention}], 0
    jne cotter_syscall_stopped
    syscall
cotter_syscall_done:
    mov edx, {finished}
    ret
cotter_syscall_stopped:
    mov edx, {not_started}
    jrcxz 1f
    mov edx, {rewound}
1:  ret

cotter_int80:
    push rbx
    push rbp
    cotter_load_arguments_32
    cotter_int80_check:
    cmp byte ptr gs:[{attention}], 0
    jne cotter_int80_stopped
    cotter_int80_call:
        int 0x80
    cotter_int80_done:
        mov edx, {finished}
        jmp 1f
    cotter_int80_rewound:
        mov edx, {rewound}
        jmp 1f
cotter_int80_stopped:
    mov edx, {not_started}
1:  pop rbp
    pop rbx
    ret

    cotter_int80_now:
        push rbx
        push rbp
        cotter_load_arguments_32
        int 0x80
        pop rbp
        pop rbx
        ret

    // The child may start on the guest's stack and with its FS base. It touches neither.
    .macro cotter_clone_by load_arguments, enter_kernel:vararg
        .irp register, rbx,rbp,r12,r13,r14
        push \register
        .endr
        mov r13, rdx
        mov r14, rsp
        mov r12, [r13 + {host_fs_base}]
        \load_arguments
        \enter_kernel
        test rax, rax
        jnz 1f
        wrfsbase r12
        mov rsp, [r13 + {stack}]
        test rsp, rsp
        jz 1f
        mov rdi, [r13 + {argument}]
        push 0
        jmp [r13 + {start}]
    1:  mov rsp, r14
        .irp register, r14,r13,r12,rbp,rbx
        pop \register
        .endr
        ret
    .endm
    cotter_clone:
        cotter_clone_by cotter_load_arguments, syscall
    cotter_clone_32:
        cotter_clone_by cotter_load_arguments_32, int 0x80
    "#,
    attention = const offset_of!(Local, attention),
    finished = const Progress::Finished as u64,
    not_started = const Progress::NotStarted as u64,
    rewound = const Progress::Rewound as u64,
    host_fs_base = const offset_of!(Child, host_fs_base),
    stack = const offset_of!(Child, stack),
    start = const offset_of!(Child, start),
    argument = const offset_of!(Child, argument),
);

/// How far a call got.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u64)]
pub enum Progress {
    Finished,
    /// A signal came first.
    NotStarted,
    /// A signal interrupted it, and it is to be made again after the handler.
    Rewound,
}

#[repr(C)]
pub struct Returned {
    pub rax: u64,
    pub progress: Progress,
}

/// Where the child of a clone goes. It must outlive the child's first instructions.
#[repr(C)]
pub struct Child {
    pub host_fs_base: u64,
    /// Zero makes the child return from the call, on its copy of the caller's stack.
    pub stack: u64,
    pub start: Option<extern "sysv64" fn(u64) -> !>,
    pub argument: u64,
}

unsafe extern "sysv64" {
    /// Makes a system call, unless the thread's attention flag is set before it starts.
    #[link_name = "cotter_syscall"]
    pub fn interruptible(number: u64, arguments: &[u64; 6]) -> Returned;
    /// The same through the 32-bit entry.
    #[link_name = "cotter_int80"]
    pub fn interruptible_32(number: u64, arguments: &[u64; 6]) -> Returned;
    /// Makes a call that creates a thread or process.
    #[link_name = "cotter_clone"]
    pub fn clone(number: u64, arguments: &[u64; 6], child: &Child) -> u64;
    /// The same through the 32-bit entry.
    #[link_name = "cotter_clone_32"]
    pub fn clone_32(number: u64, arguments: &[u64; 6], child: &Child) -> u64;
    /// As [`immediate`], through the 32-bit entry.
    #[link_name = "cotter_int80_now"]
    pub fn immediate_32(number: u64, arguments: &[u64; 6]) -> u64;
    fn cotter_int80_call();
    fn cotter_int80_rewound();
    fn cotter_syscall_check();
    fn cotter_syscall_done();
    fn cotter_syscall_stopped();
    fn cotter_int80_check();
    fn cotter_int80_done();
    fn cotter_int80_stopped();
}

/// For a signal handler: if `rip` is past the check for signals but before the call, makes the
/// routine give up, so that the thread does not block with a signal undelivered.
pub fn interrupt(rip: &mut u64) {
    if (label!(cotter_syscall_check)..label!(cotter_syscall_done)).contains(rip) {
        *rip = label!(cotter_syscall_stopped);
    } else if *rip == label!(cotter_int80_call) {
        // Nothing tells a rewound call from one that is just about to start, which is far rarer.
        *rip = label!(cotter_int80_rewound);
    } else if (label!(cotter_int80_check)..label!(cotter_int80_call)).contains(rip) {
        *rip = label!(cotter_int80_stopped);
    }
}

/// Whether `rip` follows a system call that was made for the guest.
pub fn has_just_returned(rip: u64) -> bool {
    rip == label!(cotter_syscall_done) || rip == label!(cotter_int80_done)
}

/// Makes a system call at once.
///
/// # Safety
/// The call must not break anything that the host relies on.
pub unsafe fn immediate(number: u64, arguments: [u64; 6]) -> u64 {
    let result;
    // SAFETY: the caller vouches for the call.
    unsafe {
        asm!(
            "syscall",
            inlateout("rax") number => result,
            in("rdi") arguments[0], in("rsi") arguments[1], in("rdx") arguments[2],
            in("r10") arguments[3], in("r8") arguments[4], in("r9") arguments[5],
            lateout("rcx") _, lateout("r11") _, options(nostack),
        );
    }
    result
}

/// Sets `vacant` and makes the call `exit` or `exit_group`, with no use of the stack in between.
/// Signals must be blocked.
pub fn exit(number: i64, status: u64, vacant: &AtomicBool) -> ! {
    // SAFETY: the store is atomic, and the call does not return.
    unsafe {
        asm!(
            "mov byte ptr [{}], 1", "syscall",
            in(reg) vacant.as_ptr(), in("rax") number, in("rdi") status,
            options(noreturn, nostack),
        )
    }
}

/// The entry point of the engine's signal handler. The kernel leaves alignment checks as they were.
#[unsafe(naked)]
pub extern "sysv64" fn signal_entry() {
    std::arch::naked_asm!(
        "push {flags}", "popfq", "jmp {catch}",
        flags = const super::flag::FIXED, catch = sym crate::linux::signal::catch,
    )
}

/// What the engine's signal handler returns to.
#[unsafe(naked)]
pub extern "sysv64" fn signal_return() {
    std::arch::naked_asm!("mov rax, {}", "syscall", const libc::SYS_rt_sigreturn)
}
