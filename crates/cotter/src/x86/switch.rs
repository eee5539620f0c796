//! Switching between the host and cached code.

use std::arch::{asm, global_asm};
use std::mem::offset_of;
use std::sync::atomic::Ordering::Relaxed;

use cotter_x86::slots::Slots;

use super::lookup::Lookups;
use super::{Local, Registers, flag};

global_asm!(
    r#"
    .macro cotter_each_gpr operation
        .set cotter_offset, {gprs}
        .irp register, rax,rcx,rdx,rbx,rsp,rbp,rsi,rdi,r8,r9,r10,r11,r12,r13,r14,r15
            .ifnc \register,rsp
            .ifnc \register,rdi
                \operation \register, cotter_offset
            .endif
            .endif
            .set cotter_offset, cotter_offset + 8
        .endr
    .endm
    .macro cotter_load register, offset
        mov \register, [rdi + \offset]
    .endm
    .macro cotter_store register, offset
        mov [rdi + \offset], \register
    .endm

    .irp name, cotter_enter, cotter_entering, cotter_not_entered, cotter_hot_exit, cotter_link_exit, cotter_exit
        .globl \name
        .hidden \name
    .endr
    .p2align 6
cotter_enter:
    .irp register, rbx,rbp,r12,r13,r14,r15
        push \register
    .endr
    mov gs:[{host_stack}], rsp
    mov gs:[{context}], rdi
    mov rbx, rdi
    add rdi, {vectors}
    call cotter_restore_vectors
    mov rdi, rbx
    mov byte ptr gs:[{in_cache}], 1
cotter_entering:
    cmp byte ptr gs:[{attention}], 0
    jne cotter_not_entered
    mov rax, [rdi + {gs_base}]
    mov gs:[{gs_base_slot}], rax
    mov rax, [rdi + {fs_base}]
    wrfsbase rax
    test sil, sil
    jnz 1f
    push [rdi + {flags}]
    popfq
    cotter_each_gpr cotter_load
    mov rsp, [rdi + {rsp}]
    mov rdi, [rdi + {rdi}]
    jmp gs:[{target}]
1:  // Only iretq can set the trap flag so that the first trap follows the target's instruction.
    mov eax, ss
    push rax
    push [rdi + {rsp}]
    push [rdi + {flags}]
    or qword ptr [rsp], {trap_flag}
    mov eax, cs
    push rax
    push gs:[{target}]
    cotter_each_gpr cotter_load
    mov rdi, [rdi + {rdi}]
    iretq
cotter_not_entered:
    mov byte ptr gs:[{in_cache}], 0
    mov rax, gs:[{target}]
    mov gs:[{interrupted_at}], rax
    mov byte ptr gs:[{was_trapping}], 0
    mov rsp, gs:[{host_stack}]
    mov rdi, gs:[{context}]
    xor ebx, ebx
    jmp 2f

    .p2align 4
cotter_hot_exit:
    xchg rcx, r11
cotter_link_exit:
    mov gs:[{exit}], r11d
cotter_exit:
    mov byte ptr gs:[{in_cache}], 0
    mov gs:[{scratch}], rdi
    mov rdi, gs:[{context}]
    cotter_each_gpr cotter_store
    mov rax, gs:[{scratch}]
    mov [rdi + {rdi}], rax
    mov [rdi + {rsp}], rsp
    mov rsp, gs:[{host_stack}]
    pushfq
    pop [rdi + {flags}]
    rdfsbase rax
    mov [rdi + {fs_base}], rax
    mov ebx, 1
    test dword ptr [rdi + {flags}], {unusual_flags}
    jz 3f
2:  push {fixed_flags}
    popfq
3:  mov rax, gs:[{host_fs_base}]
    wrfsbase rax
    add rdi, {vectors}
    call cotter_save_vectors
    mov eax, ebx
    .irp register, r15,r14,r13,r12,rbp,rbx
        pop \register
    .endr
    ret
    "#,
    gprs = const offset_of!(Registers, gprs),
    rsp = const offset_of!(Registers, gprs) + 8 * cotter_x86::Gpr::Rsp as usize,
    rdi = const offset_of!(Registers, gprs) + 8 * cotter_x86::Gpr::Rdi as usize,
    flags = const offset_of!(Registers, flags),
    fs_base = const offset_of!(Registers, fs_base),
    host_stack = const offset_of!(Local, host_stack),
    host_fs_base = const offset_of!(Slots, host_fs_base),
    context = const offset_of!(Slots, context),
    exit = const offset_of!(Slots, exit),
    target = const offset_of!(Local, target),
    scratch = const offset_of!(Local, exit_scratch),
    in_cache = const offset_of!(Local, in_cache),
    attention = const offset_of!(Local, attention),
    interrupted_at = const offset_of!(Local, interrupted_at),
    was_trapping = const offset_of!(Local, was_trapping),
    trap_flag = const flag::TRAP,
    fixed_flags = const flag::FIXED,
    unusual_flags = const !(flag::FIXED | 0x8d5) as u32 as i32,
    vectors = const offset_of!(Registers, vectors),
    gs_base = const offset_of!(Registers, gs_base),
    gs_base_slot = const offset_of!(Slots, gs_base),
);

#[allow(improper_ctypes)]
unsafe extern "sysv64" {
    /// Returns whether it entered.
    fn cotter_enter(context: &mut Registers, step: bool) -> bool;
    fn cotter_entering();
    fn cotter_not_entered();
    pub(super) fn cotter_hot_exit();
    pub(super) fn cotter_link_exit();
    pub(super) fn cotter_exit();
}

/// The address of an assembly routine or label.
macro_rules! label {
    ($name:ident) => {
        $name as *const () as u64
    };
}
pub(super) use label;

/// Why cached code stopped.
pub enum Stop {
    /// It left by the exit, or for the reason, with this number.
    Exit(u32),
    /// A signal came when it was at `address`. The context holds the processor's registers, which
    /// may not be the guest's there.
    Interrupted { address: u64, trap_flag: bool },
}

/// Runs cached code from `target`, for a single instruction if `step`.
///
/// # Safety
/// `context` must be the state that the code at `target` expects. That code, and all that it links
/// to, must belong to the generation that owns `lookups`, and the return cache must too.
pub unsafe fn enter(
    local: &Local,
    context: &mut Registers,
    lookups: &Lookups,
    target: u64,
    step: bool,
) -> Stop {
    local.target.set(target);
    local.lookups.set(lookups);
    local.interrupted_at.store(0, Relaxed);
    // SAFETY: the caller vouches for the code, and the routine restores the host's state.
    let entered = unsafe { cotter_enter(context, step) };
    match local.interrupted_at.load(Relaxed) {
        0 => Stop::Exit(local.slots.exit.get()),
        address => {
            let trap_flag = if entered { local.was_trapping.load(Relaxed) } else { step };
            Stop::Interrupted { address, trap_flag }
        }
    }
}

/// For a signal handler: if the thread was in cached code at `rip`, or on its way there, makes it
/// return to the engine instead. Returns whether it was.
pub fn interrupt(local: &Local, rip: &mut u64, flags: &mut u64) -> bool {
    if !local.in_cache.swap(false, Relaxed) {
        return false;
    }
    if (label!(cotter_entering)..=label!(cotter_not_entered)).contains(rip) {
        *rip = label!(cotter_not_entered);
    } else {
        local.interrupted_at.store(*rip, Relaxed);
        local.was_trapping.store(*flags & flag::TRAP != 0, Relaxed);
        *rip = label!(cotter_exit);
    }
    *flags &= !flag::TRAP;
    true
}

/// Leaves the current stack for good, and calls `work` with the last address in use on it.
///
/// # Safety
/// `top` must be the aligned end of a stack that nothing else uses.
pub unsafe fn move_to_stack<F: FnOnce(u64)>(top: u64, work: F) -> ! {
    extern "sysv64" fn start<F: FnOnce(u64)>(work: &mut Option<F>, old_stack: u64) -> ! {
        work.take().expect("the work starts once")(old_stack);
        unreachable!("there is no stack to return to");
    }
    // SAFETY: the old frames stay intact, and nothing returns to them. The zero ends backtraces.
    unsafe {
        asm!(
            "mov rsi, rsp", "mov rsp, rax", "push 0", "jmp {start}",
            start = sym start::<F>, in("rax") top, in("rdi") &mut Some(work), options(noreturn),
        )
    }
}
