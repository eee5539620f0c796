// Writing to a file changes the code in its read-only mappings, shared and private alike.
#include "check.h"

int main(void) {
    int file = open("code", O_RDWR | O_CREAT, 0700);
    CHECK(file >= 0 && ftruncate(file, PAGE) == 0);
    void *shared = mmap(NULL, PAGE, RX, MAP_SHARED, file, 0);
    void *private = mmap(NULL, PAGE, RX, MAP_PRIVATE, file, 0);
    CHECK(shared != MAP_FAILED && private != MAP_FAILED);
    for (int round = 0; round < 10; round++) {
        uint8_t bytes[6];
        emit_return(bytes, round);
        CHECK_EQ(pwrite(file, bytes, 6, 0), 6);
        CHECK_RETURNS(shared, round);
        CHECK_RETURNS(private, round);
    }
    return ok();
}
