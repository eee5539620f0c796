// A loop with a branch that is taken in every other pass, and the rarer loop instructions.
// instructions: 1 + 13 * ROUNDS + 3
#include "program.inc"

_start: mov $ROUNDS, %r15d

round:  mov $2, %ecx            // 1, then 3 for the even pass and 4 for the odd, then 5.
pass:   test $1, %cl
        jz even
        nop
even:   loop pass
        jrcxz zero
        ud2
zero:   jmp over
        ud2
over:   nop
        next_round round

        exit
