// A function that changes the code after its call site returns into the new code.
// only: x86-64
#include "check.h"

static uint8_t *code;
static int value, protection;

static void patch_caller(void) {
    if (protection == RX) CHECK(mprotect(code, PAGE, RW) == 0);
    emit_return(code + 4, ++value);
    if (protection == RX) CHECK(mprotect(code, PAGE, RX) == 0);
}

int main(void) {
    for (int i = 0; i < 2; i++) {
        code = map(PAGE, RW);
        memcpy(code, "\x50\xff\xd7\x58", 4);  // push %rax; call *%rdi; pop %rax
        emit_return(code + 4, -1);
        protection = i ? RX : RWX;
        CHECK(mprotect(code, PAGE, protection) == 0);
        for (int round = 0; round < 300; round++) {
            int result = ((int (*)(void (*)(void)))code)(patch_caller);
            CHECK_EQ(result, value);
        }
    }
    return ok();
}
