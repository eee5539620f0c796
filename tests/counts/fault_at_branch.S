// A call, return or indirect jump that faults on its operand or its stack is not counted.
// instructions: 11 + 3 * 2 * ROUNDS + 3 * 4 * ROUNDS + 2 * ROUNDS + 3
// rounds: 5000
// Runs 2 instructions and then `branch`, which faults. The handler resumes after it.
#include "program.inc"

        .macro faulting branch:vararg
        mov $.Lafter\@, %ebx
        xor %esp, %esp
        \branch
.Lafter\@:
        .endm

_start: mov $stack, %edi        // 4, 6 and 1.
        xor %esi, %esi
        system_call __NR_sigaltstack
        mov $SIGSEGV, %edi
        mov $action, %esi
        xor %edx, %edx
        mov $8, %r10d
        system_call __NR_rt_sigaction
        mov $ROUNDS, %r15d

round:  faulting call round
        faulting ret
        faulting jmp *(%rsp)

        .subsection 2
skip:   mov %rbx, CONTEXT_RIP(%rdx)
        ret
restorer:
        system_call __NR_rt_sigreturn
        .previous

        next_round round

        exit

        .data
action: .quad skip, 0x0c000004, restorer, 0  // SA_ONSTACK | SA_RESTORER | SA_SIGINFO
stack:  .quad alternate, 0, 65536
        .lcomm alternate, 65536
