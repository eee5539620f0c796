// The fork counts in the parent alone, and the child does not inherit the parent's count.
// instructions: 1 + 2 * ROUNDS + 4 + 6 + 3
// child: 2 + 1 + 2 * ROUNDS + 3
#include "program.inc"

_start: spin

        system_call __NR_fork
        test %eax, %eax
        jz child

        wait_for_child

        exit

child:  spin

        exit
