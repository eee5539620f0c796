// Timer signals interrupt loops that never enter the kernel, whatever branch closes the
// loop, and leave their results intact.
#include "check.h"

static volatile int ticks;

static void handler(int sig, siginfo_t *info, void *context) { ticks++; }

NOINLINE static unsigned add_three(unsigned x) { return x + 3; }

int main(void) {
    on_signal(SIGUSR1, handler, 0);
    start_ticks(SIGUSR1, 1000);

    while (ticks < 20) continue;

    // cppcheck-suppress syntaxError ; it cannot parse the addresses of labels
    static void *volatile labels[] = {&&again, &&done};
again:
    goto *labels[ticks >= 40];
done:;

    unsigned (*volatile step)(unsigned) = add_three;
    unsigned sum = 0, count = 0;
    for (; ticks < 120; count++) sum = step(sum);
    CHECK_EQ(sum, 3 * count);
    return ok();
}
