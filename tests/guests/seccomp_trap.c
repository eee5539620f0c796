// SECCOMP_RET_TRAP raises SIGSYS with the program's own address, and the handler supplies the
// call's result.
#include "seccomp.h"
#include <linux/audit.h>

#ifdef __x86_64__
ASSEMBLY("parent_id: mov $110, %eax; syscall; after_call: ret");
enum { ARCHITECTURE = AUDIT_ARCH_X86_64 };
#else
ASSEMBLY("parent_id: mov $64, %eax; int $0x80; after_call: ret");
enum { ARCHITECTURE = AUDIT_ARCH_I386 };
#endif
extern char parent_id[], after_call[];

static void handler(int sig, siginfo_t *info, void *context) {
    CHECK_EQ(info->si_call_addr, after_call);
    CHECK_EQ(info->si_syscall, SYS_getppid);
    CHECK_EQ(info->si_arch, ARCHITECTURE);
    CHECK_EQ(info->si_errno, 5);
    CHECK_EQ(REGS(context)[REG(IP)], after_call);
    CHECK_EQ(REGS(context)[REG(AX)], SYS_getppid);
    REGS(context)[REG(AX)] = 1234;
}

int main(void) {
    on_signal(SIGSYS, handler, 0);
    filter_call(SYS_getppid, SECCOMP_RET_TRAP | 5, 0);
    CHECK_RETURNS(parent_id, 1234);
    return ok();
}
