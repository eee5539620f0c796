// clone3 gives the lowest free descriptor for CLONE_PIDFD, resets handlers in the child for
// CLONE_CLEAR_SIGHAND, and rejects bad arguments.
// only: x86-64
#include "check.h"
#include <linux/sched.h>

static void handler(int sig, siginfo_t *info, void *context) {}

int main(void) {
    int handle = -1;
    struct clone_args arguments = {
        .flags = CLONE_PIDFD | CLONE_CLEAR_SIGHAND, .pidfd = (long)&handle, .exit_signal = SIGCHLD};
    skip_unless(syscall(SYS_clone3, NULL, 0) == -1 && errno == EINVAL, "clone3");
    on_signal(SIGUSR1, handler, 0);
    signal(SIGUSR2, SIG_IGN);
    pid_t child = syscall(SYS_clone3, &arguments, sizeof arguments);
    if (child == 0) {
        CHECK_EQ(action_of(SIGUSR1).sa_handler, SIG_DFL);
        CHECK_EQ(action_of(SIGUSR2).sa_handler, SIG_IGN);
        kill(getpid(), SIGUSR1);
        _exit(1);
    }
    siginfo_t info;
    CHECK_EQ(handle, 3);
    CHECK(waitid(P_PIDFD, handle, &info, WEXITED) == 0);
    CHECK_EQ(info.si_pid, child);
    CHECK_EQ(info.si_status, SIGUSR1);
    CHECK_EQ(action_of(SIGUSR1).sa_sigaction, handler);

    CHECK_FAILS(syscall(SYS_clone3, NULL, sizeof arguments), EFAULT);
    arguments.flags = CLONE_THREAD;
    CHECK_FAILS(syscall(SYS_clone3, &arguments, sizeof arguments), EINVAL);
    return ok();
}
