// Calls, returns and the instructions that the engine emulates, each of which is one instruction.
// build: -m32 -nostdlib -static
// instructions: 2 + 8 * ROUNDS + 7 * ROUNDS + 2 * ROUNDS + 3
// rep-iterations: 2 + 8 * ROUNDS + 9 * ROUNDS + 2 * ROUNDS + 3
#include "ia32.inc"

_start: mov $ROUNDS, %ebp
        mov $leaf, %edx

round:  call leaf                       // With the three returns, 8.
        push %eax
        call pops
        call *%edx
        call 1f

1:      pop %eax
        pusha
        aaa
        mov $3, %ecx
        mov %esp, %esi
        rep lodsb
        popa

        next_round round

        exit

leaf:   ret
pops:   ret $4
