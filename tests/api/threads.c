// Threads that end, block and spin, while signals come and the tool has threads of its own.
#include "api.h"

FUNCTION(work, "ret");
// Only the tool can end this loop, by changing the register.
FUNCTION(spin, "mov $0x5151, %r8d; movl $1, (%rdi); 1: test %r8, %r8; jnz 1b; ret");

static volatile int spinning, blocking, handled;

static void handle(int sig, siginfo_t *info, void *context) { handled++; }

static void *worker(void *rounds) {
    for (long round = 0; round < (long)rounds; round++) work(round);
    return NULL;
}

static void *spinner(void *unused) { return (void *)spin(&spinning); }

static void *blocker(void *unused) {
    worker((void *)7);
    blocking = 1;
    for (;;) pause();
    return NULL;
}

int main(int count, char **words) {
    ask(0L);
    on_signal(SIGUSR1, handle, 0);
    change_mask(SIG_BLOCK, SIGUSR1);
    kill(getpid(), SIGUSR1);
    usleep(20000);
    CHECK(is_pending(SIGUSR1) && handled == 0);
    change_mask(SIG_UNBLOCK, SIGUSR1);
    CHECK_EQ(handled, 1);

    start_thread(blocker, NULL);
    while (!blocking) sched_yield();
    for (long from_tool_thread = 0; from_tool_thread < 2; from_tool_thread++) {
        spinning = 0;
        pthread_t thread = start_thread(spinner, NULL);
        while (!spinning) sched_yield();
        CHECK_EQ(ask(1 + from_tool_thread), 1);
        join(thread);
    }
    join(start_thread(worker, (void *)1000));
    worker((void *)25);
    CHECK_EQ(IN_CHILD(), 0);
    ok();
    if (count > 1) ask(atol(words[1])), pause();
    return 0;
}
