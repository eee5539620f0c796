// MADV_DONTNEED drops a private copy of a page of code, and the file's code runs again.
#include "check.h"

int main(void) {
    uint8_t bytes[6];
    emit_return(bytes, -1);
    write_program("code", bytes, 6);
    uint8_t *code = mmap(NULL, PAGE, RX, MAP_PRIVATE, open("code", O_RDONLY), 0);
    CHECK(code != MAP_FAILED);
    for (int round = 0; round < 10; round++) {
        CHECK(mprotect(code, PAGE, RW) == 0);
        emit_return(code, round);
        CHECK(mprotect(code, PAGE, RX) == 0);
        CHECK_RETURNS(code, round);
        CHECK(madvise(code, PAGE, MADV_DONTNEED) == 0);
        CHECK_RETURNS(code, -1);
    }
    return ok();
}
