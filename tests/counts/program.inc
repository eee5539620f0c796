// Shared by the assembly programs. Each states its count as a sum with one term for each of its
// paragraphs, in order; a comment gives the length of any paragraph that is not plain to see.
#include <asm/unistd.h>

#define SIGILL 4
#define SIGTRAP 5
#define SIGFPE 8
#define SIGUSR1 10
#define SIGSEGV 11
#define SIGTERM 15
// The place of rip in a signal handler's context.
#define CONTEXT_RIP 168

        .section .note.GNU-stack, "", @progbits
        .text
        .globl _start

// 2 instructions.
        .macro system_call number
        mov $\number, %eax
        syscall
        .endm

// 3 instructions.
        .macro exit number=__NR_exit_group
        xor %edi, %edi
        system_call \number
        .endm

// 2 instructions: repeats from `target`, with the rounds that remain in r15.
        .macro next_round target
        dec %r15
        jnz \target
        .endm

// 1 + 2 * ROUNDS instructions.
        .macro spin
        mov $ROUNDS, %r15d
.Lspin\@:
        next_round .Lspin\@
        .endm

// 6 instructions: waits for any child.
        .macro wait_for_child
        mov $-1, %rdi
        xor %esi, %esi
        xor %edx, %edx
        xor %r10d, %r10d
        system_call __NR_wait4
        .endm

// 6 instructions. Each return from the handler runs 2 more, in the restorer.
        .macro on_signal signal, handler
        .pushsection .data
.Laction\@:
        .quad \handler, 0x44000004, .Lrestorer\@, 0  // SA_NODEFER | SA_RESTORER | SA_SIGINFO
        .popsection
        .subsection 1
.Lrestorer\@:
        system_call __NR_rt_sigreturn
        .previous
        mov $\signal, %edi
        mov $.Laction\@, %esi
        xor %edx, %edx
        mov $8, %r10d
        system_call __NR_rt_sigaction
        .endm

// 2 instructions, and the restorer's 2: ends a handler, which resumes the program at `target`.
        .macro resume_at target
        movq $\target, CONTEXT_RIP(%rdx)
        ret
        .endm

// 5 instructions: executes the program again, with one argument. rsp must be as at the start.
        .macro exec_self
        .pushsection .data
.Larguments\@:
        .quad .Lword\@, .Lword\@, 0
.Lword\@:
        .asciz "again"
        .popsection
        mov 8(%rsp), %rdi
        mov $.Larguments\@, %esi
        xor %edx, %edx
        system_call __NR_execve
        .endm

// 2 instructions: goes to `target` in the image that exec_self started.
        .macro if_again target
        cmpq $1, (%rsp)
        jne \target
        .endm
