// Data and code beyond the end of a mapped file raise SIGBUS at the address that was touched.
#include "check.h"
#include <setjmp.h>

static sigjmp_buf escape;
static void *volatile address, *volatile pc;

static void handler(int sig, siginfo_t *info, void *context) {
    CHECK_EQ(info->si_code, BUS_ADRERR);
    address = info->si_addr;
    pc = (void *)REGS(context)[REG(IP)];
    siglongjmp(escape, 1);
}

int main(void) {
    int file = memfd_create("short", 0);
    CHECK(ftruncate(file, PAGE) == 0);
    uint8_t *view = mmap(NULL, 2 * PAGE, RWX, MAP_SHARED, file, 0);
    CHECK(view != MAP_FAILED);
    on_signal(SIGBUS, handler, 0);
    if (!sigsetjmp(escape, 1)) CHECK_EQ(((volatile uint8_t *)view)[PAGE + 5], -1);
    CHECK_EQ(address, view + PAGE + 5);

    memset(view + PAGE - 4, 0x90, 4);
    if (!sigsetjmp(escape, 1)) CHECK_EQ(call_code(view + PAGE - 4), -1);
    CHECK_EQ(address, view + PAGE);
    CHECK_EQ(pc, view + PAGE);
    return ok();
}
