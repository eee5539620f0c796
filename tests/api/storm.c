// Awkward instructions and blocking calls, under a storm of timer signals.
#include "api.h"

static volatile int ticks;
static char from[512], to[512];

FUNCTION(awkward, "mov %rdx, %rcx; rep movsb; pushf; popf; xor %ecx, %ecx; rep stosb; ret");

static void tick(int sig, siginfo_t *info, void *context) { ticks++; }

int main(void) {
    on_signal(SIGUSR1, tick, SA_RESTART);
    timer_t timer = start_ticks(SIGUSR1, 300);
    while (ticks < 1500) {
        for (int round = 0; round < 100; round++) awkward(to, from, sizeof to), getppid();
        if (ticks % 8 == 0) usleep(200);
    }
    // This wait is interrupted and restarted.
    CHECK_EQ(IN_CHILD(usleep(20000)), 0);
    timer_delete(timer);
    return ok();
}
