// PR_SET_MDWE refuses writable code, also after fork and exec unless it is not to be inherited.
#include "check.h"
#include <sys/prctl.h>

enum { SET = 65, GET = 66, REFUSE = 1, NO_INHERIT = 2 };

static int denial(void) { return prctl(GET, 0L, 0L, 0L, 0L); }

static void check_denied(void) {
    CHECK_FAILS((long)mmap(NULL, PAGE, RWX, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), EACCES);
    CHECK_FAILS(mprotect(map(PAGE, RW), PAGE, RX), EACCES);
    CHECK_EQ(mprotect(map(PAGE, RX), PAGE, RX), 0);
}

static void deny_self_alone(void) {
    if (prctl(SET, (long)(REFUSE | NO_INHERIT), 0L, 0L, 0L) != 0) return;
    check_denied();
    CHECK_EQ(IN_CHILD(CHECK_EQ(denial(), 0); map(PAGE, RWX)), 0);
}

int main(int count, char **arguments) {
    skip_unless(denial() >= 0, "PR_SET_MDWE");
    if (count > 1) {
        CHECK_EQ(denial(), REFUSE);
        check_denied();
        return ok();
    }
    CHECK_EQ(IN_CHILD(deny_self_alone()), 0);
    CHECK_FAILS(prctl(SET, (long)NO_INHERIT, 0L, 0L, 0L), EINVAL);
    CHECK_EQ(prctl(SET, (long)REFUSE, 0L, 0L, 0L), 0);
    CHECK_FAILS(prctl(SET, 0L, 0L, 0L, 0L), EPERM);
    CHECK_EQ(IN_CHILD(check_denied()), 0);
    exec_again(arguments[0]);
}
