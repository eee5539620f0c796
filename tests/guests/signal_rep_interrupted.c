// A signal in the middle of a long rep movsb sees consistent progress, and the copy resumes.
// only: x86-64
#include "check.h"

enum { SIZE = 8 << 20 };
ASSEMBLY(R"(
copy:      mov %rdx, %rcx
repeating: rep movsb
           ret
)");
void copy(void *to, const void *from, size_t size);
extern char repeating[];
static uint8_t *from, *to;
static volatile int interruptions;

static void handler(int sig, siginfo_t *info, void *context) {
    greg_t *regs = REGS(context);
    if (regs[REG_RIP] != (greg_t)repeating) return;
    long done = SIZE - regs[REG_RCX];
    CHECK_EQ(regs[REG_RSI], from + done);
    CHECK_EQ(regs[REG_RDI], to + done);
    if (done > 0) CHECK_EQ(to[done - 1], from[done - 1]);
    interruptions += done > 0;
}

int main(void) {
    from = map(SIZE, RW);
    to = map(SIZE, RW);
    on_signal(SIGUSR1, handler, 0);
    start_ticks(SIGUSR1, 150);
    for (int round = 1; interruptions < 20; round++) {
        memset(from, round, SIZE);
        copy(to, from, SIZE);
        CHECK_EQ(memcmp(to, from, SIZE), 0);
    }
    return ok();
}
