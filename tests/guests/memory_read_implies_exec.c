// With READ_IMPLIES_EXEC, memory that is mapped or protected as readable can run.
#include "check.h"
#include <sys/personality.h>

int main(void) {
    uint8_t *earlier = map(PAGE, RW);
    skip_unless(personality(READ_IMPLIES_EXEC) >= 0, "personality");
    uint8_t *later = map(PAGE, RW);
    emit_return(earlier, 1);
    emit_return(later, 2);
    CHECK_EQ(call_code(later), 2);
    CHECK_EQ(killed_by(IN_CHILD(call_code(earlier))), SIGSEGV);
    CHECK_EQ(mprotect(earlier, PAGE, PROT_READ), 0);
    CHECK_EQ(call_code(earlier), 1);
    return ok();
}
