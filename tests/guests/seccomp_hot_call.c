// A call that has been made many times leaves RCX and R11 as the processor does, also with signals
// coming in, and obeys a filter that is added later.
// only: x86-64
#include "seccomp.h"

static void tick(int sig, siginfo_t *info, void *context) {}

static NOINLINE long get_pid(void) {
    long result, rcx, next, flags;
    register long r11 __asm__("r11");
    __asm__ volatile("lea -128(%%rsp), %%rsp; pushf; pop %3; lea 128(%%rsp), %%rsp\n"
                     "syscall; 1: lea 1b(%%rip), %2"
                     : "=a"(result), "=c"(rcx), "=r"(next), "=&d"(flags), "=r"(r11)
                     : "0"((long)SYS_getpid));
    long seen_flags = r11;
    CHECK_EQ(rcx, next);
    CHECK_EQ(seen_flags, flags);
    return result;
}

int main(void) {
    long self = getpid();
    on_signal(SIGUSR1, tick, 0);
    timer_t timer = start_ticks(SIGUSR1, 500);
    for (int round = 0; round < 40000; round++) CHECK_EQ(get_pid(), self);
    timer_delete(timer);
    filter_call(SYS_getpid, SECCOMP_RET_ERRNO | EPERM, 0);
    for (int round = 0; round < 100; round++) CHECK_EQ(get_pid(), -EPERM);
    return ok();
}
