// repe and repne stop when their condition fails, when the count runs out, or before they start.
// instructions: 1 + 4 * ROUNDS + 4 * ROUNDS + 3 * ROUNDS + 1 * ROUNDS + 2 * ROUNDS + 3
// rep-iterations: 1 + 7 * ROUNDS + 9 * ROUNDS + 5 * ROUNDS + 1 * ROUNDS + 2 * ROUNDS + 3
#include "program.inc"

_start: mov $ROUNDS, %r15d

round:  mov $left, %esi
        mov $right, %edi
        mov $50, %ecx
        repe cmpsb              // The fourth bytes differ.

        mov $left, %edi
        xor %eax, %eax
        mov $-1, %rcx
        repne scasb             // The sixth byte is zero.

        mov $left, %edi
        mov $3, %ecx
        repne scasb             // The count runs out.

        repe cmpsb              // The count is zero.

        next_round round

        exit

        .data
left:   .asciz "abcde"
right:  .asciz "abcxe"
