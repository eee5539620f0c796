// Code that is executable but not readable runs, and stops running once it is only readable.
#include "check.h"

int main(void) {
    uint8_t *code = map(PAGE, RW);
    emit_return(code, 8);
    CHECK_EQ(killed_by(IN_CHILD(call_code(code))), SIGSEGV);
    CHECK(mprotect(code, PAGE, PROT_EXEC) == 0);
    CHECK_RETURNS(code, 8);
    CHECK(mprotect(code, PAGE, PROT_READ) == 0);
    CHECK_EQ(killed_by(IN_CHILD(call_code(code))), SIGSEGV);
    return ok();
}
