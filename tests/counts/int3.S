// int3 is a trap, not a fault: it completes, and so it counts.
// instructions: 7 + 5 * ROUNDS + 3 + 3 * ROUNDS
// rounds: 5000
#include "program.inc"

_start: on_signal SIGTRAP, handler
        mov $ROUNDS, %r15d

round:  nop
        int3
        nop
        next_round round

        exit

handler: ret                    // 1, and the restorer's 2.
