// Signals that arrive among calls, returns, pushes and pops find, and leave, the program's own state.
// only: i386
// build: -O2 -pthread -no-pie -fno-pic
#include "ia32.h"

ASSEMBLY(R"(
spin:       pusha
            mov %esp, %ebp
            mov $0x1234, %ecx
            mov $leaf, %edi
spinning:   push %ecx
            call leaf
            push (%esp)
            call *%edi
            pop %esi
            pop %ecx
            cmpl $2000, ticks
            jb spinning
spun:       popa
            ret
leaf:       mov %gs:8, %eax
            ret
leaf_end:
)");
void spin(void);
extern char spinning[], spun[], leaf[], leaf_end[];
volatile int ticks;

static void on_tick(int sig, siginfo_t *info, void *context) {
    greg_t *registers = REGS(context);
    char *at = (char *)registers[REG_EIP];
    ticks++;
    if (!(spinning <= at && at < spun) && !(leaf <= at && at < leaf_end)) return;
    CHECK_EQ(registers[REG_ECX], 0x1234);
    CHECK_EQ(registers[REG_EDI], leaf);
    CHECK((uint32_t)(registers[REG_EBP] - registers[REG_ESP]) <= 12);
    char **top = (char **)registers[REG_ESP];
    CHECK(at < leaf || (spinning < *top && *top < spun));
}

int main(void) {
    on_signal(SIGUSR1, on_tick, 0);
    timer_t timer = start_ticks(SIGUSR1, 100);
    spin();
    timer_delete(timer);
    return ok();
}
