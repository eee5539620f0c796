// A program that a fault kills still reports all that it ran before it.
// instructions: 1 + 2 * ROUNDS + 2
#include "program.inc"

_start: spin

        xor %eax, %eax          // 2 before the fault.
        nop
        mov %eax, (%rax)
        nop
        exit
