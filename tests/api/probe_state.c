// Probes in the middle of a function leave every register, the flags and the red zone as they were,
// and each world keeps its own TLS, even in a storm of signals.
#include "api.h"

#define OTHERS "rax, rcx, rdx, rbx, rbp, rsi, rdi, r8, r9, r10, r11, r12, r13, r14, r15"
#define EACH(registers, text) ".set n, 0\n.irp r, " registers "\n" text "\n.set n, n + 1\n.endr\n"
#define VECTORS "xmm0, xmm1, xmm7, xmm8, xmm15"

struct state { long integers[15], vectors[5], flags, red_zone; } before, after;

FUNCTION(runs_through_probes,
    EACH("rbx, rbp, r12, r13, r14, r15", "push %\\r")
    "push before + 160(%rip); popf; mov before + 168(%rip), %rax; mov %rax, -128(%rsp)\n"
    EACH(OTHERS, "mov before + 8 * n(%rip), %\\r") EACH(VECTORS, "movq before + 120 + 8 * n(%rip), %\\r")
    ".irp name, integers, vectors, anything\n.globl at_\\name\nat_\\name: .nops 5\n.endr\n"
    EACH(OTHERS, "mov %\\r, after + 8 * n(%rip)") EACH(VECTORS, "movq %\\r, after + 120 + 8 * n(%rip)")
    "mov -128(%rsp), %rax; mov %rax, after + 168(%rip); pushf; pop after + 160(%rip); cld\n"
    EACH("r15, r14, r13, r12, rbp, rbx", "pop %\\r") "ret");

NOINLINE long sum(long a, long b, long c, long d, long e, long f, long g, long h) {
    return errno = 77, a + 2 * b + 3 * c + 4 * d + 5 * e + 6 * f + 7 * g + 8 * h;
}
NOINLINE long edited(long a, long b, long c, long d, long e, long f, long g) { return 10 * a + g; }
NOINLINE double scale(double value, int by) { return value * by; }
NOINLINE long double halve(long double value) { return value / 2; }

NOINLINE long calls_back(long (*back)(long)) { return back(12345) + 1; }

static __thread long own;
static volatile long ticks;

NOINLINE long own_number(void) { return own; }

static void tick(int sig, siginfo_t *info, void *context) {
    CHECK_EQ(own_number(), own);
    CHECK(own != 0);
    __sync_fetch_and_add(&ticks, 1);
}

static void *work(void *number) {
    own = (long)number;
    sigset_t none;
    sigemptyset(&none);
    pthread_sigmask(SIG_SETMASK, &none, NULL);
    for (int round = 0; round < 20000 || ticks < 200; round++) {
        CHECK_EQ(sum(1, 2, 3, 4, 5, 6, 7, 8), 204 + 1000);
        CHECK(errno == 77 && own_number() == own);
    }
    CHECK(!is_blocked(SIGUSR1));
    return NULL;
}

int main(void) {
    long *words = (long *)&before;
    for (long flags = 0x202; flags < 0x1000; flags += 0x8d5 + 0x400) {
        for (size_t at = 0; at < sizeof before / 8; at++) words[at] = 0x0101010101010101 * (at + 1) + flags;
        before.flags = flags;
        runs_through_probes();
        CHECK(memcmp(&before, &after, sizeof before) == 0);
    }
    CHECK_EQ(edited(1, 0, 0, 0, 0, 0, 2), -(10 * 5 + 6));
    CHECK(scale(1.5, 3) == 6 && halve(5) == 2.5);
    CHECK_EQ(ask(own_number), 1);
    CHECK_EQ(calls_back(NULL), 6);

    sigset_t all;
    sigfillset(&all);
    sigdelset(&all, SIGALRM);
    pthread_sigmask(SIG_SETMASK, &all, NULL);
    on_signal(SIGUSR1, tick, 0);
    start_ticks(SIGUSR1, 200);
    for (long round = 0; round < 3; round++) {
        pthread_t threads[3];
        for (long at = 0; at < 3; at++) pthread_create(&threads[at], NULL, work, (void *)(1 + at + 3 * round));
        for (int at = 0; at < 3; at++) pthread_join(threads[at], NULL);
    }
    return ok();
}
