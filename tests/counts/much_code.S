// More code than the smallest cache holds, so that counts must survive its eviction.
// instructions: 1 + 3 * 4000 * ROUNDS + 2 * ROUNDS + 3
// rounds: 20
#include "program.inc"

_start: mov $ROUNDS, %r15d

round:  .rept 4000
        movabs $0x1122334455667788, %rax
        test %rax, %rax
        jz round
        .endr

        next_round round

        exit
