// Code in shared memory runs as another process last wrote it.
#include "check.h"

int main(void) {
    uint8_t *code = mmap(NULL, PAGE, RW, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    CHECK(code != MAP_FAILED && mprotect(code, PAGE, RX) == 0);
    for (int round = 0; round < 10; round++) {
        CHECK_EQ(IN_CHILD(CHECK(mprotect(code, PAGE, RW) == 0); emit_return(code, round)), 0);
        CHECK_RETURNS(code, round);
    }
    return ok();
}
