// Hot code has the right stack pointer at a fault or a signal amid its pushes, pops and calls.
// only: i386
// build: -O2 -pthread -no-pie -fno-pic
#include "ia32.h"
#include <time.h>

// Each returns 6 + *from, and has its first stack pointer in EDX.
long shallow(const long *from), deep(const long *from);
__asm__("thunk: mov (%esp), %ecx; ret\n"
        "shallow: mov %esp, %edx; push $1; push $2; mov 12(%esp), %eax; call thunk; push (%eax); push 4(%esp);"
        "  lea 4(%esp), %ecx; sub $8, %esp; pushl $1; mov (%ecx), %eax; add (%esp), %eax; pop %ecx;"
        "  add $8, %esp; pop %ecx; add %ecx, %eax; pop %ecx; pop %ecx; add %ecx, %eax; add (%esp), %eax;"
        "  pop %ecx; ret\n"
        "deep: mov %esp, %edx; .rept 70; push $3; .endr; mov 284(%esp), %eax; mov (%eax), %eax;"
        "  add 276(%esp), %eax; add (%esp), %eax; .rept 70; pop %ecx; .endr; ret");

static volatile int ticks;

// Its frame lies just below the stack pointer that it is told of.
static void tick(int sig, siginfo_t *info, void *context) { ticks++; }

static void check(long (*function)(const long *), long depth) {
    static long value;
    for (ticks = 0, value = 0; ticks < 100 || value < 100000; value++) CHECK_EQ(function(&value), 6 + value);
    if (!sigsetjmp(fault.escape, 1)) {
        function(NULL);
        FAIL("no fault\n");
    }
    CHECK_EQ(fault.registers[REG_EDX] - fault.registers[REG_ESP], depth);
}

int main(void) {
    catch_faults();
    on_signal(SIGUSR1, tick, 0);
    timer_t timer;
    CHECK(timer_create(CLOCK_MONOTONIC, &(struct sigevent){.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGUSR1}, &timer) == 0);
    CHECK(timer_settime(timer, 0, &(struct itimerspec){{0, 1000000}, {0, 1000000}}, NULL) == 0);
    check(shallow, 8);
    check(deep, 280);
    CHECK(timer_delete(timer) == 0);
    return ok();
}
