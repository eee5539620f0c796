// Few enough accesses, branches and system calls to list them.
// build: -nostdlib -static -Wl,-Tbss=0x800000
    .globl _start
_start:
    mov $data, %edi
    incl (%rdi)
    mov $2, %ecx
    rep stosw
    mov $10, %ebx
1:  dec %ebx
    jnz 1b
    mov $3, %eax
    mov $99, %edi
    syscall
    mov $60, %eax
    xor %edi, %edi
    syscall
    .bss
data: .zero 8
