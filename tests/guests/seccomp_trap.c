// SECCOMP_RET_TRAP raises SIGSYS with the program's own address, and the handler supplies the
// call's result.
#include "seccomp.h"
#include <linux/audit.h>

ASSEMBLY(R"(
parent_id:  mov $110, %eax
            syscall
after_call: ret
)");
extern char parent_id[], after_call[];

static void handler(int sig, siginfo_t *info, void *context) {
    CHECK_EQ(info->si_call_addr, after_call);
    CHECK_EQ(info->si_syscall, SYS_getppid);
    CHECK_EQ(info->si_arch, AUDIT_ARCH_X86_64);
    CHECK_EQ(info->si_errno, 5);
    CHECK_EQ(REGS(context)[REG_RIP], after_call);
    CHECK_EQ(REGS(context)[REG_RAX], SYS_getppid);
    REGS(context)[REG_RAX] = 1234;
}

int main(void) {
    on_signal(SIGSYS, handler, 0);
    filter_call(SYS_getppid, SECCOMP_RET_TRAP | 5, 0);
    CHECK_RETURNS(parent_id, 1234);
    return ok();
}
