// Wherever a signal lands among calls, returns and indirect jumps, its context holds the
// program's own pc, stack, registers and flags, and they are intact afterwards.
// only: x86-64
#include "check.h"

// Nothing between busy_start and busy_end changes a flag, or any register but rcx and rsp.
ASSEMBLY(R"(
busy:       .irp reg, rbx,rbp,r12,r13,r14,r15
            push %\reg
            .endr
            mov %rsp, stack_pointer(%rip)
            .set value, 100
            .irp reg, r8,r9,r10,r11,r12,r13,r14,r15,rdi,rsi,rbp,rbx,rdx,rax
            mov $value, %\reg
            .set value, value + 1
            .endr
            mov $0x7f, %cl
            add $1, %cl
            stc
busy_start: call depth1
            call *pointers(%rip)
            jmp *pointers+8(%rip)
depth1:     call depth2
depth1_end: ret
depth2:     ret
poll_done:  mov remaining(%rip), %ecx
            jrcxz busy_end
            jmp busy_start
busy_end:   int3
            .irp reg, r15,r14,r13,r12,rbp,rbx
            pop %\reg
            .endr
            ret
            .data
pointers:   .quad depth1, poll_done
)");
void busy(void);
extern char busy_start[], depth1[], depth1_end[], depth2[], poll_done[], busy_end[];
long stack_pointer;
volatile int remaining = 1000;

static void handler(int sig, siginfo_t *info, void *context) {
    greg_t *regs = REGS(context);
    char *pc = (char *)regs[REG_RIP];
    if (pc < busy_start || pc > busy_end + 1) {
        // Once the loop has been seen, nothing else runs until it ends.
        CHECK(remaining == 1000 || remaining == 0);
        return;
    }
    int depth = pc == depth2 ? 2 : pc == depth1 || pc == depth1_end;
    CHECK_EQ(regs[REG_RSP], stack_pointer - 8 * depth);
    if (depth == 2) CHECK_EQ(*(char **)regs[REG_RSP], depth1_end);
    for (int i = REG_R8; i <= REG_RAX; i++) CHECK_EQ(regs[i], 100 + i);
    CHECK_EQ(regs[REG_EFL] & 0xcd5, 0x891);
    if (remaining) remaining--;
}

int main(void) {
    on_signal(SIGUSR1, handler, 0);
    on_signal(SIGTRAP, handler, 0);
    start_ticks(SIGUSR1, 200);
    busy();
    return ok();
}
