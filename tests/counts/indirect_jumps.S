// An interpreter's dispatch: each jump through the table has a different target from the last.
// instructions: 1 + 2 * ROUNDS + 16 * ROUNDS + 2 * ROUNDS + 3
#include "program.inc"

        .macro dispatch
        lodsq
        jmp *%rax
        .endm

_start: mov $ROUNDS, %r15d

round:  mov $bytecode + 8, %esi
        jmp *bytecode(%rip)

short:  dispatch                // Twice 2, and three times the 4 below.
long:   nop
        nop
        dispatch

end:    next_round round

        exit

        .data
bytecode: .quad long, short, long, long, short, end
