// Code that rewrites the next instruction of its own block counts as it ran, not as it was.
// instructions: 1 + 3 * ROUNDS + 2 * ROUNDS + 3 * ROUNDS + 3
// rounds: 2000
// build: -nostdlib -static -Wl,--no-warn-rwx-segments
#include "program.inc"

        .section .writable_text, "awx"
_start: mov $ROUNDS, %r15d

round:  movw $0x9090, first(%rip)  // The store, and two one-byte nops.
first:  xchg %ax, %ax

        movw $0x9066, 1f(%rip)  // The store, and one two-byte nop.
1:      nop
        nop

        movw $0x9066, first(%rip)
        next_round round

        exit
