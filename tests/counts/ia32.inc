// As program.inc, for the 32-bit programs.
#include <asm/unistd.h>

#define SIGSEGV 11
// The place of eip above the return address of a handler that takes no siginfo_t.
#define FRAME_EIP 64

        .section .note.GNU-stack, "", @progbits
        .text
        .globl _start

// 2 instructions.
        .macro system_call number
        mov $\number, %eax
        int $0x80
        .endm

// 3 instructions.
        .macro exit
        xor %ebx, %ebx
        system_call __NR_exit_group
        .endm

// 2 instructions: repeats from `target`, with the rounds that remain in ebp.
        .macro next_round target
        dec %ebp
        jnz \target
        .endm
