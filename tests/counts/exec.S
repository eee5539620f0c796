// One report covers both images of a process, and a failed execve loses and repeats nothing.
// instructions: 2 * 3 + 2 * 2 * ROUNDS + 3 + 5 + 3
#include "program.inc"

_start: spin                    // Both images run this paragraph.
        if_again again

        xor %edi, %edi          // This fails with EFAULT.
        system_call __NR_execve

        exec_self

again:  exit
