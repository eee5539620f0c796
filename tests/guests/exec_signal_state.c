// exec keeps the mask, pending signals and ignored signals, and drops handlers and the
// alternate stack.
#include "check.h"

static void handler(int sig, siginfo_t *info, void *context) { FAIL("signal %d arrived\n", sig); }

int main(int argc, char **argv) {
    if (argc == 1) {
        on_signal(SIGUSR1, handler, 0);
        on_signal(SIGBUS, handler, 0);
        signal(SIGUSR2, SIG_IGN);
        signal(SIGFPE, SIG_IGN);
        signal(SIGPIPE, SIG_DFL);
        change_mask(SIG_BLOCK, SIGUSR1);
        change_mask(SIG_BLOCK, SIGSEGV);
        raise(SIGUSR1);
        use_alternate_stack(0);
        exec_again(argv[0]);
    }
    stack_t stack;
    CHECK(is_blocked(SIGUSR1) && is_blocked(SIGSEGV) && !is_blocked(SIGUSR2));
    CHECK(is_pending(SIGUSR1));
    CHECK_EQ(action_of(SIGUSR1).sa_handler, SIG_DFL);
    CHECK_EQ(action_of(SIGBUS).sa_handler, SIG_DFL);
    CHECK_EQ(action_of(SIGPIPE).sa_handler, SIG_DFL);
    CHECK_EQ(action_of(SIGUSR2).sa_handler, SIG_IGN);
    CHECK_EQ(action_of(SIGFPE).sa_handler, SIG_IGN);
    CHECK(sigaltstack(NULL, &stack) == 0);
    CHECK_EQ(stack.ss_flags, SS_DISABLE);
    return ok();
}
