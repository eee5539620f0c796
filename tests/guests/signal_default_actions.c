// A signal that is ignored, by choice or by default, does not interrupt a call. A fault kills
// even when its signal is blocked or ignored.
#include "check.h"

static int fault(void) { return *(volatile int *)map(PAGE, PROT_NONE); }

int main(void) {
    const int harmless[] = {SIGUSR1, SIGWINCH, SIGURG, SIGCHLD};
    signal(SIGUSR1, SIG_IGN);
    for (int i = 0; i < 4; i++) {
        timer_t timer = start_ticks(harmless[i], 200);
        CHECK(usleep(2000) == 0);
        timer_delete(timer);
    }
    CHECK_EQ(IN_CHILD(signal(SIGSEGV, SIG_IGN); raise(SIGSEGV)), 0);
    CHECK_EQ(killed_by(IN_CHILD(signal(SIGSEGV, SIG_IGN); fault())), SIGSEGV);
    CHECK_EQ(killed_by(IN_CHILD(signal(SIGSEGV, _exit); change_mask(SIG_BLOCK, SIGSEGV); fault())),
             SIGSEGV);
    return ok();
}
