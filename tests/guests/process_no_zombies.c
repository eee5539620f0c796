// A process starts with no children. Ignoring SIGCHLD, or SA_NOCLDWAIT, reaps those it makes.
#include "check.h"

static volatile int reported;

static void handler(int sig, siginfo_t *info, void *context) { reported = info->si_status; }

static void check_child_vanishes(void) {
    if (fork() == 0) _exit(5);
    CHECK_FAILS(wait(NULL), ECHILD);
}

int main(void) {
    CHECK_FAILS(waitpid(-1, NULL, WNOHANG | __WALL), ECHILD);
    signal(SIGCHLD, SIG_IGN);
    check_child_vanishes();
    on_signal(SIGCHLD, handler, SA_NOCLDWAIT | SA_RESTART);
    check_child_vanishes();
    while (!reported) sched_yield();
    CHECK_EQ(reported, 5);
    return ok();
}
