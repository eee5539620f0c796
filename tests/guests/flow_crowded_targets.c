// Hot indirect calls and jumps reach targets that are a byte apart or share their low bits, before
// and after the program takes all of the low 2 GiB for itself.
// build: -O2 -pthread -fPIE -pie
// only: x86-64
#include "check.h"

#define STRIDE 0x10000
#define COPIES 4

static NOINLINE int jump_to(int (*const *target)(void)) { return (*target)(); }

static void call_all(uint8_t *code) {
    for (int round = 0; round < 11000; round++)
        for (int copy = 0; copy < COPIES; copy++)
            for (int skip = 0; skip < 3; skip++) {
                int (*target)(void) = (int (*)(void))(code + copy * STRIDE + skip);
                CHECK_EQ(round % 2 ? jump_to(&target) : target(), copy);
            }
}

int main(void) {
    uint8_t *code = map(COPIES * STRIDE, RW);
    for (int copy = 0; copy < COPIES; copy++) {
        memset(code + copy * STRIDE, 0x90, 3);
        emit_return(code + copy * STRIDE + 3, copy);
    }
    CHECK(mprotect(code, COPIES * STRIDE, RX) == 0);
    call_all(code);
    uint8_t *low = (uint8_t *)(1 << 20);
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED_NOREPLACE;
    CHECK(mmap(low, (2ul << 30) - (1 << 20), PROT_NONE, flags, -1, 0) == low);
    call_all(code);
    return ok();
}
