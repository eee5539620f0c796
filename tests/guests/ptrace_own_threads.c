// A helper in the same address space stops a busy thread and reads its registers, as a leak checker does.
// only: x86-64
#include "check.h"
#include <sched.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/user.h>

extern char spin_start[], spin_end[];
static volatile int spinner, is_over;

static void *spin(void *unused) {
    __asm__ volatile("mov $0x1234, %%r11; mov %2, %0; spin_start: cmpl $0, %1; je spin_start; spin_end:"
                     : "=m"(spinner) : "m"(is_over), "r"(gettid()) : "r11");
    return NULL;
}

static int inspect(void *unused) {
    struct user_regs_struct registers;
    for (int round = 0; round < 20; round++) {
        if (ptrace(PTRACE_ATTACH, spinner, 0, 0) != 0) return 77;
        CHECK_EQ(waitpid(spinner, NULL, __WALL), spinner);
        CHECK(ptrace(PTRACE_GETREGS, spinner, 0, &registers) == 0);
        CHECK(registers.rip >= (unsigned long)spin_start && registers.rip < (unsigned long)spin_end);
        CHECK_EQ(registers.r11, 0x1234);
        CHECK(ptrace(PTRACE_DETACH, spinner, 0, 0) == 0);
    }
    return 0;
}

int main(void) {
    static _Alignas(16) char stack[1 << 16];
    int status;
    prctl(PR_SET_PTRACER, getpid());
    pthread_t thread = start_thread(spin, NULL);
    while (!spinner) sched_yield();
    CHECK(waitpid(clone(inspect, stack + sizeof stack, CLONE_VM, NULL), &status, __WALL) > 0);
    skip_unless(status != 77 << 8, "ptrace");
    CHECK_EQ(status, 0);
    is_over = 1;
    join(thread);
    return ok();
}
