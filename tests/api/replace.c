// The tool wraps these functions and calls them. Each wrapper adds 100 to an integer result.
#include "api.h"

static volatile long handled, fault_address;

NOINLINE long wrapped_depth(long n) { return n ? (wrapped_depth(n - 1) ^ handled) + 1 : 0; }
NOINLINE double wrapped_scale(double x, int by) { return x * by; }
NOINLINE long wrapped_signal(void) { return raise(SIGUSR1); }
NOINLINE long wrapped_fork(void) { return fork(); }
NOINLINE long wrapped_sum(long a, long b, long c, long d, long e, long f, long g, long h) {
    return a + b + c + d + e + f + 10 * g + 20 * h;
}
FUNCTION(faulty, "nop; ret");

static void handle(int sig, siginfo_t *info, void *context) {
    if (sig == SIGUSR1) {
        handled = wrapped_depth(0);
        return;
    }
    CHECK_EQ(REGS(context)[REG_RIP], faulty);
    CHECK_EQ(info->si_code, BUS_ADRERR);
    fault_address = (long)info->si_addr;
    REGS(context)[REG_RIP]++;
}

int main(void) {
    on_signal(SIGUSR1, handle, 0);
    on_signal(SIGBUS, handle, 0);
    CHECK_EQ(wrapped_depth(3), 3 + 400);
    CHECK(wrapped_scale(1.5, 3) == 4.5);
    CHECK_EQ(wrapped_sum(1, 2, 3, 4, 5, 6, 7, 8), 251 + 100);
    CHECK_EQ(ask(wrapped_sum), 251 + 100 + 251);
    CHECK_EQ(wrapped_signal(), 100);
    CHECK_EQ(handled, 100);
    pid_t child = wrapped_fork() - 100;
    if (child == 0) _exit(7);
    CHECK_EQ(wait_status(child), 7 << 8);
    faulty();
    CHECK_EQ(fault_address, 0x1234);
    return ok();
}
