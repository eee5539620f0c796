// A vfork child shares its parent's memory, but not its count.
// instructions: 1 + 2 * ROUNDS + 4 + 6 + 3
// child: 2 + 2 + 4 * ROUNDS + 3
#include "program.inc"

_start: spin

        system_call __NR_vfork
        test %eax, %eax
        jz child

        wait_for_child

        exit

child:  spin
        spin

        exit
