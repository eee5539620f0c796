// A push and an emulated instruction that fault are not counted, and the vDSO's restorer is.
// build: -m32 -nostdlib -static
// instructions: 6 + 6 * ROUNDS + 6 * ROUNDS + 2 * ROUNDS + 3
// rounds: 3000
#include "ia32.inc"

_start: mov $SIGSEGV, %ebx
        mov $action, %ecx
        xor %edx, %edx
        system_call __NR_sigaction
        mov $ROUNDS, %ebp

round:  nop                             // With the handler's 2 and the restorer's 3, 6.
        push (%edx)

        nop
        bound %eax, (%edx)

        next_round round

        exit

skip:   addl $2, FRAME_EIP(%esp)
        ret

        .data
action: .long skip, 0, 0, 0
