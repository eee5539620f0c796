// No queued signal is lost or doubled while threads start and end, the process forks, and code changes.
// An argument gives the number of rounds.
#include "check.h"

static long received, is_over;

static void count(int sig, siginfo_t *info, void *context) {
    __atomic_add_fetch(&received, info->si_value.sival_int, __ATOMIC_SEQ_CST);
}

// It takes signals until its very last instruction.
static void *brief(void *unused) {
    change_mask(SIG_UNBLOCK, SIGRTMIN);
    for (volatile int spin = 0; spin < 2000; spin++) {}
    syscall(SYS_exit, 0);
    return NULL;
}

static void *rewrite(void *unused) {
    int protection = PROT_READ | PROT_WRITE | PROT_EXEC;
    uint8_t *code = mmap(NULL, PAGE, protection, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    change_mask(SIG_UNBLOCK, SIGRTMIN);
    for (int value = 0; !__atomic_load_n(&is_over, __ATOMIC_SEQ_CST); value++) {
        code[0] = 0xb8, code[5] = 0xc3; // mov $value, %eax; ret
        memcpy(code + 1, &value, 4);
        for (int call = 0; call < 30; call++) CHECK_EQ(((int (*)(void))code)(), value);
        usleep(50);
    }
    return NULL;
}

int main(int argc, char **argv) {
    long rounds = argc > 1 ? atol(argv[1]) : 100, sent = 0;
    on_signal(SIGRTMIN, count, SA_RESTART);
    change_mask(SIG_BLOCK, SIGRTMIN);
    pthread_t rewriter = start_thread(rewrite, NULL);
    for (long round = 0; round < rounds; round++) {
        pthread_t thread = start_thread(brief, NULL);
        for (int value = 1; value <= 8; sent += value++) {
            CHECK(sigqueue(getpid(), SIGRTMIN, (union sigval){value}) == 0);
            for (volatile int spin = 0; spin < round % 50 * 100; spin++) {}
        }
        if (round % 4 == 0) CHECK_EQ(IN_CHILD(CHECK(is_blocked(SIGRTMIN))), 0);
        join(thread);
    }
    __atomic_store_n(&is_over, 1, __ATOMIC_SEQ_CST);
    join(rewriter);
    change_mask(SIG_UNBLOCK, SIGRTMIN);
    CHECK_EQ(received, sent);
    return ok();
}
