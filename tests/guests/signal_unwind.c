// An unwinder in a handler walks through the signal frame into the code that faulted.
#include "check.h"
#include <execinfo.h>
#include <setjmp.h>

static sigjmp_buf escape;
static void *volatile caller;

static void handler(int sig, siginfo_t *info, void *context) {
    void *frames[8];
    CHECK(backtrace(frames, 8) >= 4);
    CHECK_EQ(frames[2], REGS(context)[REG(IP)]);
    CHECK_EQ(frames[3], caller);
    siglongjmp(escape, 1);
}

static NOINLINE int load(volatile int *address) {
    caller = __builtin_return_address(0);
    return *address;
}

int main(void) {
    on_signal(SIGSEGV, handler, 0);
    for (volatile int i = 0; i < 100; i++)
        if (!sigsetjmp(escape, 1)) CHECK_EQ(load(NULL), -1);
    return ok();
}
