// A program with one thread can enter a new user namespace, which the kernel refuses to one
// with more, and can start a child as process 1 of a new pid namespace.
#include "check.h"
#include <sched.h>

int main(void) {
    pid_t child = syscall(SYS_clone, CLONE_NEWUSER | CLONE_NEWPID | SIGCHLD, 0, 0, 0, 0);
    skip_unless(child >= 0, "user namespaces");
    if (child == 0) {
        CHECK_EQ(getpid(), 1);
        CHECK_EQ(IN_CHILD(CHECK_EQ(getppid(), 1)), 0);
        _exit(0);
    }
    CHECK_EQ(wait_status(child), 0);

    struct stat before, after;
    CHECK(stat("/proc/self/ns/user", &before) == 0);
    CHECK(unshare(CLONE_NEWUSER) == 0);
    CHECK(stat("/proc/self/ns/user", &after) == 0 && after.st_ino != before.st_ino);
    return ok();
}
