// Setting the trap flag raises SIGTRAP after each of the program's instructions, and only those.
// only: x86-64
#include "check.h"

ASSEMBLY(R"(
stepped: pushf
         orl $0x100, (%rsp)
         popf
         lea callee(%rip), %rax
step0:   call *%rax
step2:   xor %eax, %eax
step3:   jz step4
         ud2
step4:   pushf
step5:   andl $~0x100, (%rsp)
step6:   popf
step7:   ret
callee:  ret
)");
extern char stepped[], step0[], callee[], step2[], step3[], step4[], step5[], step6[], step7[];
static char *const path[] = {step0, callee, step2, step3, step4, step5, step6, step7};
static volatile int steps;

static void handler(int sig, siginfo_t *info, void *context) {
    int step = steps++ % 8;
    CHECK_EQ(REGS(context)[REG_RIP], path[step]);
    CHECK_EQ(info->si_addr, path[step]);
    CHECK_EQ(info->si_code, TRAP_TRACE);
    CHECK_EQ(REGS(context)[REG_EFL] & 0x100, step < 7 ? 0x100 : 0);
}

int main(void) {
    on_signal(SIGTRAP, handler, 0);
    CHECK_RETURNS(stepped, 0);
    CHECK_EQ(steps, 8 * 300);
    return ok();
}
