// A signal that arrives just before a call blocks runs its handler first, or interrupts the call.
// Here only the handler can supply what the call waits for.
#include "check.h"

enum { ROUNDS = 3000 };
static int channel[2];

static void handler(int sig, siginfo_t *info, void *context) {
    CHECK_EQ(write(channel[1], "x", 1), 1);
}

int main(void) {
    struct sigevent event = {.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGUSR1};
    timer_t timer;
    char byte;
    CHECK(pipe(channel) == 0 && timer_create(CLOCK_MONOTONIC, &event, &timer) == 0);
    on_signal(SIGUSR1, handler, SA_RESTART);
    for (int round = 0; round < ROUNDS; round++) {
        // Two delays that vary apart sweep the signal across the start of the call.
        struct itimerspec once = {.it_value.tv_nsec = 1 + round * 7};
        CHECK(timer_settime(timer, 0, &once, NULL) == 0);
        for (int delay = round * 37 % 20000; delay > 0; delay--) __asm__ volatile("");
        CHECK_EQ(read(channel[0], &byte, 1), 1);
    }
    return ok();
}
