// A fault in mid-block counts what came before it, but neither itself nor what follows.
// instructions: 19 + 2 * ROUNDS + 1 * ROUNDS + 1 * ROUNDS + 3 * 4 * ROUNDS + 2 * ROUNDS + 3
// rounds: 5000
#include "program.inc"

_start: on_signal SIGSEGV, after_load
        on_signal SIGFPE, after_divide
        on_signal SIGILL, after_undefined
        mov $ROUNDS, %r15d

round:  xor %ebx, %ebx          // 2 before the fault.
        nop
        mov (%rbx), %eax
        nop
        nop

divide: nop                     // 1 before the fault.
        div %ebx
        nop

undefined:
        nop                     // 1 before the fault.
        ud2

after_load:                     // 4 for each handler.
        resume_at divide
after_divide:
        resume_at undefined
after_undefined:
        resume_at end

end:    next_round round

        exit
