// Code that mremap moves runs at its new address, in place of what was there, and no longer at
// the old one.
#include "check.h"

int main(void) {
    uint8_t *home = map(PAGE, PROT_NONE);
    for (int round = 0; round < 10; round++) {
        uint8_t *code = map(PAGE, RW);
        emit_return(code, round);
        CHECK(mprotect(code, PAGE, round % 2 ? RX : RWX) == 0);
        CHECK_RETURNS(code, round);
        CHECK_EQ(mremap(code, PAGE, PAGE, MREMAP_MAYMOVE | MREMAP_FIXED, home), home);
        CHECK_RETURNS(home, round);
        CHECK_EQ(killed_by(IN_CHILD(call_code(code))), SIGSEGV);
        if (round % 2) continue;
        emit_return(home, -1);
        CHECK_RETURNS(home, -1);
    }
    return ok();
}
