// Strict seccomp allows read, write and exit, and answers any other call with SIGKILL.
// sees probes: filters bind the tool too
#include "seccomp.h"

static void call_strictly(long number) {
    char text[16];
    CHECK(prctl(PR_SET_SECCOMP, SECCOMP_MODE_STRICT) == 0);
    snprintf(text, sizeof text, "%.1f", strtod("1.5", NULL));
    CHECK_EQ(write(1, text, 0), 0);
    syscall(number, 6);
}

int main(void) {
    skip_unless(prctl(PR_GET_SECCOMP) == 0, "seccomp, with no filter yet");
    CHECK_EQ(IN_CHILD(call_strictly(SYS_exit)), W_EXITCODE(6, 0));
    CHECK_EQ(killed_by(IN_CHILD(call_strictly(SYS_getpid))), SIGKILL);
    return ok();
}
