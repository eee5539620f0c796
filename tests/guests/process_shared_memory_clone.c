// A child made with CLONE_VM but not CLONE_THREAD runs beside its parent in the same memory,
// with its own id and handlers, and its exit or death leaves the parent running.
// build: -O2 -Wl,-z,now
#include "check.h"
#include <sched.h>

static volatile int turn, child_id;

static int child(void *fatal) {
    child_id = syscall(SYS_getpid);
    signal(SIGUSR1, SIG_IGN);
    for (turn = 1; turn != 2;) sched_yield();
    if (fatal) __builtin_trap();
    return syscall(SYS_exit_group, 7);
}

int main(void) {
    uint8_t *stack = map(16 * PAGE, RW) + 16 * PAGE;
    for (long round = 0; round < 6; round++) {
        pid_t id = clone(child, stack, CLONE_VM | SIGCHLD, (void *)(round % 2));
        CHECK(id > 0);
        while (turn != 1) sched_yield();
        turn = 2;
        int status = wait_status(id);
        CHECK_EQ(child_id, id);
        CHECK(round % 2 ? killed_by(status) == SIGILL : status == W_EXITCODE(7, 0));
        CHECK_EQ(action_of(SIGUSR1).sa_handler, SIG_DFL);
    }
    return ok();
}
