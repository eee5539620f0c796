// The system call that sends a fatal signal counts, and nothing after it does.
// instructions: 1 + 2 * ROUNDS + 6
#include "program.inc"

_start: spin

        system_call __NR_getpid
        mov %eax, %edi
        mov $SIGTERM, %esi
        system_call __NR_kill

        exit
