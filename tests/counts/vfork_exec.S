// A vfork child's report covers what it ran in its parent's memory and in its new image.
// instructions: 3 + 2 * ROUNDS + 4 + 6 + 3
// child: 2 + 5 + 3 + 2 * ROUNDS + 3
#include "program.inc"

_start: spin
        if_again end

        system_call __NR_vfork
        test %eax, %eax
        jz child

        wait_for_child

end:    exit

child:  exec_self
