// A signal inside an rseq critical section, a fault included, sends it to its abort handler.
// build: -O2 -no-pie
#include "rseq.h"

#ifdef __x86_64__
#define ENTER "lea waiting(%rip), %rax; mov %rax, 8(%rdi); wait_start: cmpl $0, (%rsi)"
#else
#define ENTER "mov 4(%esp), %eax; mov 8(%esp), %ecx; movl $waiting, 8(%eax); wait_start: cmpl $0, (%ecx)"
#endif

ASSEMBLY("wait_inside: " ENTER R"(
             je wait_start
wait_end:    xor %eax, %eax
             ret
             .long 0x53053053
aborted:     mov $1, %eax
             ret
)" CRITICAL_SECTION("waiting", "wait_start", "wait_end", "aborted"));
int wait_inside(struct rseq *area, const int *stop);
extern char aborted[];

static void on_tick(int sig, siginfo_t *info, void *context) {}

static void on_fault(int sig, siginfo_t *info, void *context) {
    CHECK_EQ(REGS(context)[REG(IP)], aborted);
}

int main(void) {
    struct rseq *area = rseq_area();
    on_signal(SIGSEGV, on_fault, 0);
    for (int i = 0; i < 100; i++) CHECK_EQ(wait_inside(area, NULL), 1);
    on_signal(SIGUSR1, on_tick, 0);
    start_ticks(SIGUSR1, 300);
    for (int i = 0; i < 100; i++) CHECK_EQ(wait_inside(area, &(int){0}), 1);
    return ok();
}
