// Keeps threads computing, allocating, taking signals, forking and blocking in every usual way, until
// its input ends. It fails if any of them sees a wrong result or a call that was interrupted.
#include "../guests/check.h"
#include <poll.h>
#include <sys/epoll.h>

typedef double pair __attribute__((vector_size(16)));

static volatile int is_over;
static volatile long ticks;
static __thread long own_number;
static int idle[2];

static NOINLINE uint64_t checksum(void) {
    uint64_t sum = 1;
    pair lanes = {1, 2};
    long double wide = 3;
    for (int step = 0; step < 20000; step++) {
        sum = sum * 6364136223846793005u + (sum >> 29) + own_number;
        lanes = lanes / 1.0001 + (pair){step & 7, 0.1};
        wide = wide / 1.0003L + 0.7L;
    }
    return sum ^ (uint64_t)(lanes[0] * 1e9) ^ (uint64_t)(lanes[1] * 1e13) ^ (uint64_t)(wide * 1e14L);
}

static void tick(int sig, siginfo_t *info, void *context) {
    stack_t stack;
    CHECK(sigaltstack(NULL, &stack) == 0 && stack.ss_flags == SS_ONSTACK);
    CHECK(is_blocked(sig));
    for (volatile int spin = 0; spin < 3000; spin++) {}
    ticks++;
}

static void *compute(void *number) {
    own_number = (long)number;
    __builtin_ia32_ldmxcsr(0x1f80 | (own_number % 2 ? 0x2000 : 0x4000));
    stack_t own = use_alternate_stack(0), seen;
    change_mask(SIG_UNBLOCK, SIGUSR1);
    for (uint64_t expected = checksum(); !is_over;) {
        CHECK_EQ(checksum(), expected);
        CHECK(sigaltstack(NULL, &seen) == 0 && seen.ss_sp == own.ss_sp);
        CHECK(is_blocked(SIGUSR2) && !is_blocked(SIGUSR1));
        usleep(200);
    }
    return NULL;
}

static void *nothing(void *unused) { return NULL; }

static void *churn(void *unused) {
    while (!is_over) {
        uint8_t *start = sbrk(3 * PAGE);
        CHECK(start != (void *)-1);
        memset(start, 1, 3 * PAGE);
        CHECK(sbrk(-3 * PAGE) == start + 3 * PAGE);
        join(start_thread(nothing, NULL));
        CHECK_EQ(IN_CHILD(CHECK(is_blocked(SIGUSR2)); _exit(7)), 7 << 8);
        CHECK_EQ(usleep(1000), 0);
    }
    return NULL;
}

static void *block(void *way) {
    sigset_t all;
    struct epoll_event event = {.events = EPOLLIN};
    struct pollfd wanted = {.fd = idle[0], .events = POLLIN};
    int set = epoll_create1(0);
    char byte;
    sigfillset(&all);
    CHECK(epoll_ctl(set, EPOLL_CTL_ADD, idle[0], &event) == 0);
    if ((long)way == 0) CHECK_EQ(read(idle[0], &byte, 1), 0);
    if ((long)way == 1) CHECK_EQ(epoll_wait(set, &event, 1, -1), 1);
    if ((long)way == 2) CHECK_EQ(poll(&wanted, 1, 600000), 1);
    if ((long)way == 3) CHECK_EQ(ppoll(&wanted, 1, NULL, &all), 1);
    if ((long)way == 4) {
        sigdelset(&all, SIGUSR1), sigdelset(&all, SIGCHLD), sigdelset(&all, SIGALRM);
        CHECK_EQ(sigwaitinfo(&all, NULL), SIGUSR2);
    }
    return NULL;
}

int main(void) {
    pthread_t threads[9];
    char byte;
    alarm(120);
    CHECK(pipe(idle) == 0);
    change_mask(SIG_BLOCK, SIGUSR1), change_mask(SIG_BLOCK, SIGUSR2), change_mask(SIG_BLOCK, SIGCHLD);
    on_signal(SIGUSR1, tick, SA_ONSTACK);
    for (long index = 0; index < 5; index++) threads[index] = start_thread(block, (void *)index);
    for (long index = 5; index < 8; index++) threads[index] = start_thread(compute, (void *)index);
    threads[8] = start_thread(churn, NULL);
    timer_t timer = start_ticks(SIGUSR1, 700);
    usleep(20000);
    CHECK_EQ(write(1, "ready\n", 6), 6);
    CHECK_EQ(read(0, &byte, 1), 0);
    for (long before = ticks; ticks == before;) usleep(100);
    timer_delete(timer);
    is_over = 1;
    close(idle[1]);
    pthread_kill(threads[4], SIGUSR2);
    for (int index = 0; index < 9; index++) join(threads[index]);
    return ok();
}
