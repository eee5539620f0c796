// Loops over one call or one service of the kernel's, or keeps threads busy or idle: `kernel WHAT COUNT`.
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

static volatile long done;
static pthread_barrier_t all_started;

static void count_signal(int sig) { done++; }

static void *nothing(void *unused) { return NULL; }

static void *idle(void *unused) {
    pthread_barrier_wait(&all_started);
    return NULL;
}

static __attribute__((noipa)) unsigned long step(unsigned long n) {
    return n % 2 ? 3 * n + 1 : n / 2;
}

static void *busy(void *unused) {
    unsigned long steps = 0;
    for (unsigned long start = 1; start < 1000000; start++)
        for (unsigned long n = start; n != 1; n = step(n)) steps++;
    return (void *)steps;
}

static void run_together(void *(*routine)(void *), long count) {
    pthread_t *threads = calloc(count, sizeof *threads);
    if (!threads || pthread_barrier_init(&all_started, NULL, count)) exit(1);
    for (long index = 0; index < count; index++)
        if (pthread_create(&threads[index], NULL, routine, NULL)) exit(1);
    for (long index = 0; index < count; index++) done += !pthread_join(threads[index], NULL);
    free(threads);
}

static void call_getpid(void) { done += syscall(SYS_getpid) > 0; }
static void take_signal(void) { raise(SIGUSR1); }
static void join_thread(void) { run_together(nothing, 1); }

static void wait_for_child(void) {
    pid_t child = fork();
    if (child == 0) _exit(0);
    done += waitpid(child, NULL, 0) == child;
}

__attribute__((noipa)) void probed_call(void) { done++; }

static void repeat(void (*once)(void), long count) {
    for (long round = 0; round < count; round++) once();
}

int main(int argc, char **argv) {
    if (argc != 3) return 2;
    long count = atol(argv[2]);
    signal(SIGUSR1, count_signal);
    if (!strcmp(argv[1], "getpid")) repeat(call_getpid, count);
    if (!strcmp(argv[1], "call")) repeat(probed_call, count);
    if (!strcmp(argv[1], "signal")) repeat(take_signal, count);
    if (!strcmp(argv[1], "thread")) repeat(join_thread, count);
    if (!strcmp(argv[1], "fork")) repeat(wait_for_child, count);
    if (!strcmp(argv[1], "busy")) run_together(busy, count);
    if (!strcmp(argv[1], "idle")) run_together(idle, count);
    printf("%ld\n", done);
    return done != count;
}
