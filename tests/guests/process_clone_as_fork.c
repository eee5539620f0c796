// clone without CLONE_VM copies memory, and still honours its stack, its id words, CLONE_FILES
// and the choice of exit signal.
#include "check.h"
#include <sched.h>

static uint8_t *stack;
static pid_t in_parent, in_child;

static int child(void *unused) {
    CHECK((uintptr_t)__builtin_frame_address(0) - (uintptr_t)stack < 16 * PAGE);
    CHECK_EQ(in_child, syscall(SYS_getpid));
    CHECK_EQ(dup2(1, 20), 20);
    return 9;
}

int main(void) {
    int status, flags = CLONE_PARENT_SETTID | CLONE_CHILD_SETTID | CLONE_FILES | SIGUSR1;
    stack = map(16 * PAGE, RW);
    change_mask(SIG_BLOCK, SIGUSR1);
    pid_t id = clone(child, stack + 16 * PAGE, flags, NULL, &in_parent, NULL, &in_child);
    CHECK(id > 0);
    CHECK_EQ(waitpid(id, &status, __WCLONE), id);
    CHECK_EQ(status, W_EXITCODE(9, 0));
    CHECK_EQ(in_parent, id);
    CHECK_EQ(in_child, 0);
    CHECK(is_pending(SIGUSR1));
    CHECK(close(20) == 0);
    return ok();
}
