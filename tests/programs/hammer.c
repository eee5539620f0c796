// Threads call functions whose first bytes are several instructions, or block in one, and take signals
// and spawn programs meanwhile. It fails if any result is wrong, and ends with its input.
#include "../guests/check.h"
#include <spawn.h>

#define FUNCTION(name, text) \
    long name();             \
    ASSEMBLY(".globl " #name "\n.type " #name ", @function\n" #name ":\n" text)

FUNCTION(in_small_steps, "push %rdi; pause; pop %rax; inc %rax; ret");
FUNCTION(in_a_loop, "xor %eax, %eax; 1: push %rax; call in_small_steps; pop %rax; add $2, %eax; dec %edi; jne 1b; ret");
FUNCTION(reads, "xor %eax, %eax; syscall; nop; ret");

static volatile int is_over;
static char *(*volatile copy)(const char *) = strdup;

static void tick(int sig, siginfo_t *info, void *context) {
    for (volatile int spin = 0; spin < 20000; spin++) {}
}

static void *work(void *unused) {
    for (long round = 1; !is_over; round++) {
        CHECK_EQ(in_small_steps(round), round + 1);
        CHECK_EQ(in_a_loop(5), 10);
        if (round % 64 == 0) free(copy("text"));
        if (round % 4096 == 0) usleep(200);
        pid_t child;
        if (round % 8192 == 1 && posix_spawn(&child, "/bin/true", NULL, NULL, (char *[]){"true", NULL}, environ) == 0)
            CHECK_EQ(wait_status(child), 0);
    }
    return NULL;
}

int main(void) {
    alarm(0);
    pthread_t threads[3];
    on_signal(SIGUSR1, tick, SA_RESTART);
    for (int at = 0; at < 3; at++) pthread_create(&threads[at], NULL, work, NULL);
    sigset_t ticks;
    sigemptyset(&ticks);
    sigaddset(&ticks, SIGUSR1);
    pthread_sigmask(SIG_BLOCK, &ticks, NULL);
    start_ticks(SIGUSR1, 500);
    dprintf(1, "ready\n");
    char byte;
    CHECK_EQ(reads(0, &byte, 1), 0);
    is_over = 1;
    for (int at = 0; at < 3; at++) pthread_join(threads[at], NULL);
    return ok();
}
