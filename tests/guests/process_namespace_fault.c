// A fault ends the first process of a namespace by its signal, although a signal that is sent does not.
#include "check.h"
#include <sched.h>

int main(void) {
    skip_unless(IN_CHILD(_exit(unshare(CLONE_NEWUSER | CLONE_NEWPID) != 0)) == 0, "namespaces");
    CHECK_EQ(IN_CHILD({
        CHECK(unshare(CLONE_NEWUSER | CLONE_NEWPID) == 0);
        int status = IN_CHILD(raise(SIGILL); __builtin_trap());
        CHECK(WIFSIGNALED(status) && WTERMSIG(status) == SIGILL);
    }), 0);
    return ok();
}
