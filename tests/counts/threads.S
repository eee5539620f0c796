// Four threads and their creator run the same loop at once. Each leaves by its own exit, so that
// nothing waits and the count does not depend on the schedule.
// instructions: 1 + 4 * 6 + 4 * 2 + 5 * 1 + 5 * 2 * ROUNDS + 5 * 3 + 4 * 2
// rounds: 5000000
// CLONE_VM | CLONE_FS | CLONE_FILES | CLONE_SIGHAND | CLONE_THREAD
#include "program.inc"

#define THREAD_FLAGS 0x10f00

_start: mov $4, %r15d

create: mov $THREAD_FLAGS, %edi // 6 in the creator; the last term is each thread's test and jz.
        xor %esi, %esi
        system_call __NR_clone
        test %eax, %eax
        jz work

        next_round create

work:   spin

        exit __NR_exit
