// A known mix of mnemonics and extensions. The AVX2 instruction runs only given an argument.
        .globl _start
_start: mov $10, %ecx
round:  paddd %xmm0, %xmm1
        addps %xmm0, %xmm2
        dec %ecx
        jnz round
        cmpq $1, (%rsp)
        je end
        vpaddd %ymm0, %ymm1, %ymm2
end:    mov $0, %edi
        mov $60, %eax
        syscall
        .section .note.GNU-stack, "", @progbits
