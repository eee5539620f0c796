// Threads that preempt each other on one CPU lose no update to a counter that only an rseq
// critical section guards.
// only: x86-64
#include "rseq.h"
#include <sched.h>

ASSEMBLY(R"(
try_add:   lea adding(%rip), %rax
           mov %rax, 8(%rdi)
add_start: mov (%rsi), %rdx
           mov $100, %ecx
1:         dec %ecx
           jnz 1b
           inc %rdx
           mov %rdx, (%rsi)
add_end:   mov $1, %eax
           ret
           .long 0x53053053
aborted:   xor %eax, %eax
           ret
)" CRITICAL_SECTION("adding", "add_start", "add_end", "aborted"));
int try_add(struct rseq *area, long *counter);

enum { THREADS = 3, ABORTS = 3 };
static long counter;

// Adds until preemption has aborted the section a few times, and returns how much it added.
static void *add(void *unused) {
    static _Atomic int aborts;
    struct rseq *area = rseq_area();
    long added = 0;
    while (aborts < THREADS * ABORTS) try_add(area, &counter) ? added++ : aborts++;
    return (void *)added;
}

int main(void) {
    cpu_set_t one = {};
    CPU_SET(sched_getcpu(), &one);
    CHECK(sched_setaffinity(0, sizeof one, &one) == 0);
    pthread_t threads[THREADS];
    long added = 0;
    for (int i = 0; i < THREADS; i++) threads[i] = start_thread(add, NULL);
    for (int i = 0; i < THREADS; i++) added += (long)join(threads[i]);
    CHECK_EQ(counter, added);
    return ok();
}
