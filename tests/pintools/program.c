// The program that the pintools in this folder run on. Its first argument picks what it does.
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

__attribute__((noipa)) long add(long a, long b, long c, long d, long e, long f, long g) {
    return a + b + c + d + e + f + g;
}

__attribute__((noipa)) double scale(double value, long by) { return value * by; }

// Returns the 32 bits at its argument, after it has copied five bytes.
long probe(const void *from);
__asm__(".text; .globl probe; .type probe, @function; probe: mov %rdi, %rsi; lea -8(%rsp), %rdi\n"
        "mov $5, %ecx; rep movsb; mov -5(%rsi), %eax; ret; .size probe, . - probe");

void idle(void);
__asm__(".globl idle; .type idle, @function; idle: cmp %eax, %eax; cmovne %ecx, %eax; ret\n"
        ".size idle, . - idle");

static void *work(void *unused) { return (void *)add(0, 0, 0, 0, 0, 0, 0); }

static void leave(int signal) { _exit(signal); }

int main(int argc, char **argv) {
    if (strcmp(argv[1], "calls") == 0) {
        idle();
        long sum = add(1, 2, 3, 4, 5, 6, 7);
        printf("%ld %g %lx\n", sum, scale(1.5, 3), probe("\x11\x22\x33\x44\x55\x66\x77"));
    } else if (strcmp(argv[1], "threads") == 0) {
        pthread_t thread;
        for (int round = 0; round < 3; round++) {
            pthread_create(&thread, NULL, work, NULL);
            pthread_join(thread, NULL);
        }
    } else if (strcmp(argv[1], "blocked") == 0) {
        pthread_t thread;
        pthread_create(&thread, NULL, work, NULL);
        scale(0, 0);
    } else if (strcmp(argv[1], "signal") == 0) {
        signal(SIGFPE, leave);
        scale(0, 0);
    } else if (vfork() == 0) {
        execl(argv[0], argv[0], "calls", NULL);
        _exit(1);
    } else {
        wait(NULL);
    }
    return 0;
}
