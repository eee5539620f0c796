// REP instructions count once, or with --rep-iterations once for each iteration and once for none.
// instructions: 1 + 4 * ROUNDS + 3 * ROUNDS + 1 * ROUNDS + 2 * ROUNDS + 3
// rep-iterations: 1 + 103 * ROUNDS + 7 * ROUNDS + 1 * ROUNDS + 2 * ROUNDS + 3
#include "program.inc"

_start: mov $ROUNDS, %r15d

round:  mov $from, %esi
        mov $to, %edi
        mov $100, %ecx
        rep movsb

        mov $to, %edi
        mov $5, %ecx
        rep stosq

        rep movsb               // The count is zero.

        next_round round

        exit

        .lcomm from, 100
        .lcomm to, 100
