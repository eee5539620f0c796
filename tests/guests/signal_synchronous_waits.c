// A blocked signal, even one that faults also raise, stays pending until sigtimedwait or a
// signalfd takes it, or until it is ignored.
#include "check.h"
#include <sys/signalfd.h>

static void handler(int sig, siginfo_t *info, void *context) { FAIL("signal %d arrived\n", sig); }

static void check_signal(int sig) {
    sigset_t set = set_of(sig);
    struct timespec no_wait = {};
    siginfo_t info;
    on_signal(sig, handler, 0);
    change_mask(SIG_BLOCK, sig);
    CHECK_FAILS(sigtimedwait(&set, &info, &no_wait), EAGAIN);

    CHECK(sigqueue(getpid(), sig, (union sigval){.sival_int = 7}) == 0 && is_pending(sig));
    CHECK_EQ(sigtimedwait(&set, &info, &no_wait), sig);
    CHECK(info.si_code == SI_QUEUE && info.si_int == 7 && !is_pending(sig));

    struct signalfd_siginfo record;
    int file = signalfd(-1, &set, SFD_NONBLOCK);
    raise(sig);
    CHECK_EQ(read(file, &record, sizeof record), sizeof record);
    CHECK(record.ssi_signo == (unsigned)sig && record.ssi_code == SI_TKILL);

    raise(sig);
    signal(sig, SIG_IGN);
    CHECK(!is_pending(sig));
}

int main(void) {
    const int signals[] = {SIGUSR1, SIGRTMIN, SIGRTMAX, SIGSEGV, SIGBUS, SIGILL, SIGTRAP, SIGSYS};
    for (int i = 0; i < 8; i++) check_signal(signals[i]);
    return ok();
}
