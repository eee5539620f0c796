// sigaction gives back what was set for every signal, and SA_RESETHAND removes a handler as it
// runs.
#include "check.h"

static volatile int runs;

static void handler(int sig, siginfo_t *info, void *context) {
    CHECK_EQ(action_of(sig).sa_handler, SIG_DFL);
    runs++;
}

int main(void) {
    const long flag_sets[] = {0, SA_SIGINFO | SA_ONSTACK, SA_RESTART | SA_NODEFER | 0x04000000,
                              (unsigned)SA_RESETHAND | SA_NOCLDSTOP};
    for (int sig = 1; sig <= 64; sig++) {
        if (sig == SIGKILL || sig == SIGSTOP) continue;
        for (int i = 0; i < 4; i++) {
            long set[4] = {0x1000 + sig, flag_sets[i], 0x2000 + i, -1}, original[4], got[4];
            CHECK(syscall(SYS_rt_sigaction, sig, set, original, 8) == 0);
            CHECK(syscall(SYS_rt_sigaction, sig, original, got, 8) == 0);
            for (int word = 0; word < 3; word++) CHECK_EQ(got[word], set[word]);
            CHECK_EQ(got[3], ~(1L << (SIGKILL - 1) | 1L << (SIGSTOP - 1)));
        }
    }
    on_signal(SIGUSR1, handler, SA_RESETHAND);
    raise(SIGUSR1);
    CHECK_EQ(runs, 1);
    CHECK_EQ(killed_by(IN_CHILD(raise(SIGUSR1))), SIGUSR1);
    return ok();
}
