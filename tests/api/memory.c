// The tool reads and writes memory, walks the stack, and keeps its files.
#include "api.h"

FUNCTION(innermost, ".cfi_startproc; ret; .cfi_endproc");
NOINLINE long middle(void) { return innermost() + 1; }
NOINLINE long outer(void) { return middle() + 1; }

int main(void) {
    char *page = (char *)map(2 * PAGE, RW);
    CHECK(munmap(page + PAGE, PAGE) == 0);
    memcpy(page + PAGE - 8, "abc\0defg", 8);
    CHECK_EQ(ask(page + PAGE), 0);
    CHECK(memcmp(page + PAGE - 8, "xyz\0defg", 8) == 0);
    ok();
    int null = open("/dev/null", O_WRONLY);
    CHECK(dup2(null, 1) == 1 && dup2(null, 2) == 2);
    CHECK(syscall(SYS_close_range, 3, ~0U, 0) == 0);
    outer();
    return 0;
}
