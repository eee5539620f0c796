// Seccomp kills a process despite its handler, or one thread, and the strictest filter wins.
#include "seccomp.h"

static void *call_forbidden(void *unused) {
    filter_call(SYS_getppid, SECCOMP_RET_KILL_THREAD, 0);
    syscall(SYS_getppid);
    FAIL("the thread survived\n");
}

static void handler(int sig, siginfo_t *info, void *context) { FAIL("the handler ran\n"); }

static void die_by_filter(void) {
    filter_call(SYS_getppid, SECCOMP_RET_KILL_PROCESS, 0);
    filter_call(SYS_getppid, SECCOMP_RET_ERRNO | EDOM, 0);
    syscall(SYS_getppid);
}

int main(void) {
    skip_unless(prctl(PR_GET_SECCOMP) >= 0, "seccomp");
    on_signal(SIGSYS, handler, 0);
    CHECK_EQ(killed_by(IN_CHILD(die_by_filter())), SIGSYS);
    join(start_thread(call_forbidden, NULL));
    CHECK(syscall(SYS_getppid) >= 0);
    return ok();
}
