// The body of the programs that differ only in how they are linked: it touches relocations,
// thread-local data, threads, signals, the heap, the vDSO and exec.
#pragma once
#include "check.h"

static __thread int per_thread = 5;
static int *volatile relocated = &(int){7};
static volatile int signals;

static void count_signal(int sig, siginfo_t *info, void *context) { signals++; }

static void *use_thread_data(void *unused) {
    per_thread += *relocated;
    raise(SIGUSR1);
    return (void *)(long)per_thread;
}

int main(int argc, char **argv) {
    struct timespec now;
    on_signal(SIGUSR1, count_signal, 0);
    CHECK_EQ(join(start_thread(use_thread_data, NULL)), 12);
    CHECK_EQ(per_thread, 5);
    CHECK_EQ(signals, 1);
    CHECK(clock_gettime(CLOCK_REALTIME, &now) == 0 && now.tv_sec > 0);
    char *volatile block = calloc(1, 1 << 16);
    CHECK(block != NULL && block[(1 << 16) - 1] == 0);
    free(block);
    if (argc == 1) exec_again(argv[0]);
    return ok();
}
