// A function's callee changes the code after the call, once that function is hot. The page is never
// writable and executable at once.
// only: x86-64
#include "check.h"

static uint8_t *page;
static volatile int next_value;

// call *%rdi between two adjustments of the stack, and then "mov $value, %eax; ret".
static const uint8_t START[] = {0x50, 0xff, 0xd7, 0x58};

static void set_value(int value) {
    CHECK(mprotect(page, PAGE, RW) == 0);
    memcpy(page, START, sizeof START);
    emit_return(page + sizeof START, value);
    CHECK(mprotect(page, PAGE, RX) == 0);
}

// The system call keeps it from being taken into its caller's translation.
static NOINLINE void callee(void) {
    if (next_value) set_value(next_value);
    syscall(SYS_getppid);
}

int main(void) {
    page = map(PAGE, RW);
    set_value(1);
    int (*caller)(void (*)(void)) = (int (*)(void (*)(void)))page;
    for (int value = 1; value < 4; value++) {
        for (int round = 0; round < 12000; round++) CHECK_EQ(caller(callee), value);
        next_value = value + 1;
        CHECK_EQ(caller(callee), value + 1);
        next_value = 0;
    }
    return ok();
}
