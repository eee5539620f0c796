// A 32-bit program that exits with 32.
// build: -m32 -nostdlib -static
        .globl _start
_start: mov $32, %ebx
        mov $1, %eax
        int $0x80
        .section .note.GNU-stack, "", @progbits
