// Shared by every program. Include it first.
#pragma once
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define PAGE 4096
#define RW (PROT_READ | PROT_WRITE)
#define RX (PROT_READ | PROT_EXEC)
#define RWX (RW | PROT_EXEC)
#define NOINLINE __attribute__((noipa))
#define ASSEMBLY(text) __asm__(".pushsection .text\n" text "\n.popsection")
#define REGS(context) (((ucontext_t *)(context))->uc_mcontext.gregs)
#ifdef __x86_64__
#define REG(name) REG_R##name
#else
#define REG(name) REG_E##name
#endif

#define FAIL(...) (dprintf(2, "line %d: ", __LINE__), dprintf(2, __VA_ARGS__), _exit(1))
#define CHECK(holds) ((holds) ? (void)0 : FAIL("%s is false (errno %d)\n", #holds, errno))
#define CHECK_EQ(got, want)                                              \
    do {                                                                 \
        long got_ = (long)(got), want_ = (long)(want);                   \
        if (got_ != want_)                                               \
            FAIL("%s is %#lx, not %#lx (%s)\n", #got, got_, want_, #want); \
    } while (0)

// A program that hangs dies of SIGALRM. A child of fork that may hang calls this itself.
__attribute__((constructor)) static void watchdog(void) { alarm(15); }

static inline int ok(void) { return write(1, "ok\n", 3) != 3; }

static inline void skip_unless(int available, const char *feature) {
    if (!available) dprintf(2, "needs %s\n", feature), _exit(77);
}

static inline void on_signal(int sig, void (*handler)(int, siginfo_t *, void *), int flags) {
    struct sigaction action = {};
    action.sa_sigaction = handler;
    action.sa_flags = SA_SIGINFO | flags;
    CHECK(sigaction(sig, &action, NULL) == 0);
}

// Sends sig to the process every `micros` microseconds, until the timer is deleted.
static inline timer_t start_ticks(int sig, long micros) {
    struct sigevent event = {};
    struct itimerspec period = {{0, micros * 1000}, {0, micros * 1000}};
    timer_t timer;
    event.sigev_notify = SIGEV_SIGNAL;
    event.sigev_signo = sig;
    CHECK(timer_create(CLOCK_MONOTONIC, &event, &timer) == 0);
    CHECK(timer_settime(timer, 0, &period, NULL) == 0);
    return timer;
}

static inline uint8_t *map(size_t size, int protection) {
    void *start = mmap(NULL, size, protection, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(start != MAP_FAILED);
    return (uint8_t *)start;
}

static inline int wait_status(pid_t child) {
    int status;
    CHECK(child > 0 && waitpid(child, &status, 0) == child);
    return status;
}

// Reads at most size - 1 bytes, appends a zero byte, and returns the count read.
static inline size_t read_file(const char *path, void *into, size_t size) {
    FILE *file = fopen(path, "r");
    CHECK(file != NULL);
    size_t count = fread(into, 1, size - 1, file);
    ((char *)into)[count] = 0;
    fclose(file);
    return count;
}

// Writes the six bytes of "mov $value, %eax; ret".
static inline void emit_return(uint8_t *code, int value) {
    code[0] = 0xb8;
    memcpy(code + 1, &value, 4);
    code[5] = 0xc3;
}

static inline int call_code(const void *code) {
    __asm__ volatile("" : "+r"(code) : : "memory");
    return ((int (*)(void))code)();
}

#define CHECK_FAILS(call, error) \
    do {                         \
        CHECK_EQ(call, -1);      \
        CHECK_EQ(errno, error);  \
    } while (0)

// Runs the statements in a child, which then exits with 0, and gives its wait status.
#define IN_CHILD(...)            \
    ({                           \
        pid_t child_ = fork();   \
        if (child_ == 0) {       \
            alarm(15);           \
            __VA_ARGS__;         \
            _exit(0);            \
        }                        \
        wait_status(child_);     \
    })

static inline int killed_by(int status) { return WIFSIGNALED(status) ? WTERMSIG(status) : 0; }

static inline pthread_t start_thread(void *(*routine)(void *), void *argument) {
    pthread_t thread;
    CHECK_EQ(pthread_create(&thread, NULL, routine, argument), 0);
    return thread;
}

static inline void *join(pthread_t thread) {
    void *result;
    CHECK_EQ(pthread_join(thread, &result), 0);
    return result;
}

static inline sigset_t set_of(int sig) {
    sigset_t set;
    sigemptyset(&set);
    sigaddset(&set, sig);
    return set;
}

// `how` is SIG_BLOCK or SIG_UNBLOCK.
static inline void change_mask(int how, int sig) {
    sigset_t set = set_of(sig);
    CHECK(sigprocmask(how, &set, NULL) == 0);
}

static inline int is_blocked(int sig) {
    sigset_t set;
    CHECK(sigprocmask(SIG_BLOCK, NULL, &set) == 0);
    return sigismember(&set, sig);
}

static inline int is_pending(int sig) {
    sigset_t set;
    CHECK(sigpending(&set) == 0);
    return sigismember(&set, sig);
}

static inline struct sigaction action_of(int sig) {
    struct sigaction action;
    CHECK(sigaction(sig, NULL, &action) == 0);
    return action;
}

static inline stack_t use_alternate_stack(int flags) {
    stack_t stack = {map(32 * PAGE, RW), flags, 32 * PAGE};
    CHECK(sigaltstack(&stack, NULL) == 0);
    return stack;
}

// Executes `path` with one argument, by which a program knows that it has started itself.
static inline void exec_again(const char *path) {
    execl(path, path, "again", (char *)NULL);
    FAIL("cannot execute %s (errno %d)\n", path, errno);
}

// Creates an executable file in the current folder.
static inline void write_program(const char *path, const void *bytes, size_t size) {
    int file = open(path, O_WRONLY | O_CREAT | O_TRUNC, 0700);
    CHECK(file >= 0 && write(file, bytes, size) == (ssize_t)size && close(file) == 0);
}

static inline void copy_file(const char *path, int to) {
    char buffer[PAGE];
    int from = open(path, O_RDONLY);
    CHECK(from >= 0);
    for (ssize_t size; (size = read(from, buffer, sizeof buffer)) > 0;)
        CHECK_EQ(write(to, buffer, size), size);
    close(from);
}

// Calls the code often enough for an engine to treat it as hot.
#define CHECK_RETURNS(code, value) \
    for (int call_ = 0; call_ < 300; call_++) CHECK_EQ(call_code(code), value)
