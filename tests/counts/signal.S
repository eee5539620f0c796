// A signal that a system call raises adds its handler and the restorer, and nothing else.
// instructions: 10 + 6 * ROUNDS + 3 + 3 * ROUNDS
// rounds: 5000
#include "program.inc"

_start: on_signal SIGUSR1, handler
        system_call __NR_getpid
        mov %eax, %ebx
        mov $ROUNDS, %r15d

round:  mov %ebx, %edi
        mov $SIGUSR1, %esi
        system_call __NR_kill
        next_round round

        exit

handler: ret                    // 1, and the restorer's 2.
