// A child forked inside a handler returns from it as its parent does, with nothing pending.
#include "check.h"

static volatile pid_t child = -1;

static void handler(int sig, siginfo_t *info, void *context) { child = fork(); }

int main(void) {
    use_alternate_stack(0);
    on_signal(SIGUSR1, handler, SA_ONSTACK);
    change_mask(SIG_BLOCK, SIGUSR2);
    raise(SIGUSR2);
    raise(SIGUSR1);
    CHECK(is_blocked(SIGUSR2) && !is_blocked(SIGUSR1));
    CHECK_EQ(is_pending(SIGUSR2), child != 0);
    if (child == 0) _exit(3);
    CHECK_EQ(wait_status(child), W_EXITCODE(3, 0));
    return ok();
}
