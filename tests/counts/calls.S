// Direct, indirect, nested and recursive calls, and returns that do not match their calls.
// instructions: 1 + 6 * ROUNDS + 13 * ROUNDS + 4 * ROUNDS + 2 * ROUNDS + 3
#include "program.inc"

_start: mov $ROUNDS, %r15d

round:  call outer              // 1, then 3 in outer and 2 in leaf.

        mov $3, %ecx            // 2, then 4 at each of two levels and 3 at the last.
        call recurse

        call next
next:   pop %rax
        push $pushed
        ret

pushed: next_round round

        exit

outer:  call leaf
        call *pointer(%rip)
leaf:   ret

recurse:
        dec %ecx
        jz 1f
        call recurse
1:      ret

        .data
pointer: .quad leaf
