// Says that it is ready, waits for the end of its input, and then runs a loop of known length.
    .globl _start
_start:
    mov $1, %eax
    mov $1, %edi
    lea ready(%rip), %rsi
    mov $6, %edx
    syscall
    xor %eax, %eax
    xor %edi, %edi
    mov %rsp, %rsi
    syscall
    mov $1000, %ecx
1:  dec %ecx
    jnz 1b
    mov $231, %eax
    xor %edi, %edi
    syscall
ready:
    .ascii "ready\n"
