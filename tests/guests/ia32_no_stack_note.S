// A program that says nothing of its stack may execute whatever it can read.
// only: i386
#include <asm/unistd.h>
        .globl _start
_start: push $0xc3                      // ret
        call *%esp
        jmp in_data

        .data
in_data:
        mov $__NR_write, %eax
        mov $1, %ebx
        mov $text, %ecx
        mov $3, %edx
        int $0x80
        mov $__NR_exit, %eax
        xor %ebx, %ebx
        int $0x80
text:   .ascii "ok\n"
