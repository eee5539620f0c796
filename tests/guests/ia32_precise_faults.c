// A push, pop, call or return that faults has had no effect, and each is one step under the trap flag.
// only: i386
// build: -O2 -pthread -no-pie -fno-pic
#include "ia32.h"

uint8_t *hole;
volatile int steps;

// ESP is `offset` above the start of a page that has no access, and must stay so.
#define CHECK_ON_STACK(offset, text, address)                                                        \
    for (volatile int round = 0; round < 10; round++) {                                              \
        CHECK_FAULTS("mov hole, %%edx; lea " #offset "(%%edx), %%esp; mov $1f, %%ecx; 1:" text, SIGSEGV, 14); \
        CHECK_EQ(fault.registers[REG_EIP], fault.registers[REG_ECX]);                                \
        CHECK_EQ(fault.registers[REG_ESP], hole + offset);                                           \
        CHECK_EQ(fault.info.si_addr, hole + address);                                                \
    }

static void count_step(int sig, siginfo_t *info, void *context) {
    if (++steps == 9) REGS(context)[REG_EFL] &= ~TRAP, REGS(context)[REG_EAX] = (greg_t)info->si_addr;
}

int main(void) {
    hole = map(3 * PAGE, RW) + PAGE;
    CHECK(mprotect(hole, PAGE, PROT_NONE) == 0);
    catch_faults();
    CHECK_ON_STACK(4096, "push %%eax", 4092);
    CHECK_ON_STACK(4096, "push (%%esp)", 4092);
    CHECK_ON_STACK(4200, "push (%%edx)", 0);
    CHECK_ON_STACK(4096, "call 1b", 4092);
    CHECK_ON_STACK(4096, "call *%%ecx", 4092);
    CHECK_ON_STACK(4096, "pushf", 4092);
    CHECK_ON_STACK(4200, "call *8(%%edx)", 8);
    CHECK_ON_STACK(0, "pop %%ecx", 0);
    CHECK_ON_STACK(4200, "pop (%%edx)", 0);
    CHECK_ON_STACK(0, "ret $4", 0);
    CHECK_ON_STACK(-4, "popa", 0);
    // The last word of a stack is enough for a call, and the first for a return.
    CHECK_EAX("mov %%esp, %%eax; mov hole, %%esp; lea 4100(%%esp), %%esp; call 1f; jmp 2f; 1: ret;"
              "2: mov hole, %%esp; call 1b; xchg %%eax, %%esp", hole);

    on_signal(SIGTRAP, count_step, 0);
    CHECK_EAX("movl $0, steps; pushf; orl $0x100, (%%esp); popf; push (%%esp); pop %%ecx; call 1f; jmp 2f;"
              "1: ret; 2: pusha; popa; call 3f; 3: pop %%ecx; 4: sub $4b, %%eax", 0);
    return ok();
}
