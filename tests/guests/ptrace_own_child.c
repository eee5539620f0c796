// A program can step its child, and sees the child's own state, before an exec and after one.
// only: x86-64
#include "check.h"
#include <sys/ptrace.h>
#include <sys/user.h>

extern char stopped[];

static struct user_regs_struct at_stop(pid_t child) {
    struct user_regs_struct registers;
    int status;
    CHECK_EQ(waitpid(child, &status, 0), child);
    CHECK_EQ(status, SIGTRAP << 8 | 0x7f);
    CHECK(ptrace(PTRACE_GETREGS, child, 0, &registers) == 0);
    return registers;
}

static void let_finish(pid_t child) {
    int status;
    CHECK(ptrace(PTRACE_CONT, child, 0, 0) == 0 && waitpid(child, &status, 0) == child);
    CHECK_EQ(status, 7 << 8);
}

int main(int count, char **words) {
    if (count > 1) return 7;
    skip_unless(IN_CHILD(_exit(ptrace(PTRACE_TRACEME, 0, 0, 0) != 0)) == 0, "ptrace");
    pid_t child = fork();
    if (child == 0) {
        ptrace(PTRACE_TRACEME, 0, 0, 0);
        __asm__ volatile("int3; stopped: nop");
        _exit(7);
    }
    CHECK_EQ(at_stop(child).rip, (long)stopped);
    CHECK(ptrace(PTRACE_SINGLESTEP, child, 0, 0) == 0);
    CHECK_EQ(at_stop(child).rip, (long)stopped + 1);
    let_finish(child);

    if ((child = vfork()) == 0) {
        ptrace(PTRACE_TRACEME, 0, 0, 0);
        execl("missing", "missing", NULL);
        execl(words[0], "first", "second", "third", NULL);
        _exit(1);
    }
    long stack = at_stop(child).rsp;
    CHECK_EQ(ptrace(PTRACE_PEEKDATA, child, stack, 0), 3);
    CHECK(memcmp(&(long){ptrace(PTRACE_PEEKDATA, child, ptrace(PTRACE_PEEKDATA, child, stack + 8, 0), 0)}, "first", 6) == 0);
    let_finish(child);
    return ok();
}
