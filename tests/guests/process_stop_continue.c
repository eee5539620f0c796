// A child can stop itself and be continued. Its parent sees both, and SIGCONT's handler runs.
#include "check.h"

static volatile int continued;

static void handler(int sig, siginfo_t *info, void *context) { continued++; }

int main(void) {
    int status, gate[2];
    char byte;
    CHECK(pipe(gate) == 0);
    pid_t child = fork();
    if (child == 0) {
        // A group that is not orphaned, or the kernel would discard SIGTSTP.
        CHECK(setpgid(0, 0) == 0);
        alarm(15);
        close(gate[1]);
        signal(SIGTSTP, SIG_DFL);
        on_signal(SIGCONT, handler, SA_RESTART);
        raise(SIGSTOP);
        CHECK_EQ(read(gate[0], &byte, 1), 1);
        raise(SIGTSTP);
        CHECK_EQ(read(gate[0], &byte, 1), 1);
        _exit(continued);
    }
    for (int i = 0; i < 2; i++) {
        CHECK_EQ(waitpid(child, &status, WUNTRACED), child);
        CHECK_EQ(status, W_STOPCODE(i ? SIGTSTP : SIGSTOP));
        CHECK(kill(child, SIGCONT) == 0);
        CHECK(waitpid(child, &status, WCONTINUED) == child && WIFCONTINUED(status));
        CHECK_EQ(write(gate[1], "x", 1), 1);
    }
    CHECK_EQ(wait_status(child), W_EXITCODE(2, 0));
    return ok();
}
