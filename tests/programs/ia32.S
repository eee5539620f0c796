// A 32-bit program that executes its arguments, in 7 instructions. With none it exits with 32, in 5.
// build: -m32 -nostdlib -static
#include <asm/unistd.h>
        .globl _start
_start: cmpl $1, (%esp)
        je alone
        mov 8(%esp), %ebx
        lea 8(%esp), %ecx
        xor %edx, %edx
        mov $__NR_execve, %eax
        int $0x80
alone:  mov $32, %ebx
        mov $__NR_exit, %eax
        int $0x80
        .section .note.GNU-stack, "", @progbits
