// A load that has succeeded many times faults, is mended by the handler, and counts once more.
// instructions: 8 + 7 * ROUNDS + 4 + 3
#include "program.inc"

_start: on_signal SIGSEGV, mend
        mov $ROUNDS, %r15d
        mov %rsp, %rbx

round:  cmp $2, %r15            // The last round but one loads through a null pointer.
        cmove null(%rip), %rbx
        mov (%rbx), %eax
        nop
        nop
        next_round round

        .subsection 2
mend:   mov %rsp, 128(%rdx)     // The context's rbx. 2, and the restorer's 2.
        ret
        .previous

        exit

        .lcomm null, 8
