// The program that the pintools in this folder run on. Its first argument picks what it does.
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/time.h>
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

void wavering(void);
__asm__(".globl wavering; .type wavering, @function; wavering: cmp %eax, %eax; jne 1f; nop; 1: ret\n"
        ".size wavering, . - wavering");

// Ends by gathering elements 0, 1 and 3 of its argument into it.
void awkward(int *words);
__asm__(".globl awkward; .type awkward, @function; awkward: push %rbp; mov $7, %ebp; enter $16, $0\n"
        "lea 8(%rbp), %rsp; mov %rsp, %rax; push $0x2b; push %rax; pushf; push $0x33\n"
        "lea 1f(%rip), %rax; push %rax; iretq\n"
        "1: lea 2f(%rip), %rax; mov %rax, -8(%rsp); jmp *-8(%rsp)\n"
        "2: jmp 3f; 3: vmovdqu 16(%rdi), %xmm1; vpcmpeqd %xmm2, %xmm2, %xmm2; xor %eax, %eax\n"
        "vpinsrd $2, %eax, %xmm2, %xmm2; vpxor %xmm0, %xmm0, %xmm0\n"
        "vpgatherdd %xmm2, (%rdi, %xmm1, 4), %xmm0; vpor %xmm2, %xmm0, %xmm0; vmovdqu %xmm0, (%rdi)\n"
        "pop %rbp; ret; .size awkward, . - awkward");

static void *work(void *unused) { return (void *)(add(0, 0, 0, 0, 0, 0, 0) + 1); }

static void leave(int signal) { _exit(signal); }

int main(int argc, char **argv) {
    if (strcmp(argv[1], "calls") == 0) {
        idle();
        wavering();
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
    } else if (strcmp(argv[1], "patient") == 0) {
        long sum;
        alarm(20);
        if (argc > 2) dprintf(1, "ready\n");
        while ((sum = add(0, 0, 0, 0, 0, 0, 0)) == 0) usleep(1000);
        dprintf(1, "%ld\n", sum);
    } else if (strcmp(argv[1], "signal") == 0) {
        signal(SIGFPE, leave);
        scale(0, 0);
    } else if (strcmp(argv[1], "alarm") == 0) {
        signal(SIGALRM, leave);
        setitimer(ITIMER_REAL, &(struct itimerval){.it_value.tv_usec = 3000}, NULL);
        for (;;) scale(0, 0);
    } else if (strcmp(argv[1], "stackless") == 0) {
        signal(SIGILL, leave);
        signal(SIGSEGV, leave);
        __asm__("xor %esp, %esp; ud2");
    } else if (strcmp(argv[1], "reserved") == 0) {
        printf("%d\n", ((volatile int *)0x300001000)[0]++);
    } else if (strcmp(argv[1], "narrow") == 0) {
        add(0x1fe, 0x1fe, 0, 0, 0, 0, 0);
        const double result = scale(0, 0);
        const unsigned mxcsr = __builtin_ia32_stmxcsr();
        printf("%x %g\n", mxcsr, result);
    } else if (strcmp(argv[1], "awkward") == 0) {
        int words[] = {10, 11, 12, 13, 0, 1, 2, 3};
        awkward(words);
        printf("%d %d %d %d\n", words[0], words[1], words[2], words[3]);
    } else if (vfork() == 0) {
        execl(argv[0], argv[0], "calls", NULL);
        _exit(1);
    } else {
        wait(NULL);
    }
    return 0;
}
