// Does, by its argument, what a debugger is asked to watch.
// build: -O0 -g -pthread -ldl
#include "../guests/check.h"
#include <dlfcn.h>

volatile long watched, total, spins, is_released;

int square(int number) {
    int result = number * number;
    return result;
}

long descend(long depth) {
    volatile char room[1000] = {1};
    return depth == 0 ? 0 : descend(depth - 1) + room[0];
}

void arrive(long number) { __atomic_add_fetch(&total, number, __ATOMIC_SEQ_CST); }

static void *work(void *number) {
    for (int round = 0; round < 5; round++) arrive((long)number);
    return NULL;
}

void *leave_bare(void *unused);
#ifdef __x86_64__
__asm__(".globl leave_bare; .type leave_bare, @function; leave_bare: mov $60, %eax; xor %edi, %edi; syscall");
#else
__asm__(".globl leave_bare; .type leave_bare, @function; leave_bare: mov $1, %eax; xor %ebx, %ebx; int $0x80");
#endif

void handle(int sig, siginfo_t *info, void *context) { total += sig; }

__attribute__((target("avx512f"))) static void hold_vectors(void) {
    long long seen[8];
#ifdef __x86_64__
    __asm__ volatile("mov $7, %%eax; vpbroadcastq %%rax, %%zmm20; kmovw %%eax, %%k3; fld1\n"
                     "vmovdqu64 %%zmm20, %0; fstp %%st(0)"
                     : "=m"(seen) : : "rax", "xmm20", "k3");
#else
    __asm__ volatile("mov $7, %%eax; vmovd %%eax, %%xmm5; vpbroadcastq %%xmm5, %%zmm5; kmovw %%eax, %%k3; fld1\n"
                     "vmovdqu64 %%zmm5, %0; fstp %%st(0)"
                     : "=m"(seen) : : "eax", "xmm5", "k3");
#endif
    total = seen[6] + seen[7];
}

int main(int count, char **words) {
    alarm(100);
    switch (words[1][0]) {
    case 'c':
        for (int number = 1; number <= 3; number++) total += square(number);
        break;
    case 'w':
        for (long round = 0; round < 100000; round++)
            if (round % 40000 == 39999) watched = round;
        total = watched;
        break;
    case 't': {
        pthread_t threads[3];
        for (long index = 0; index < 3; index++) threads[index] = start_thread(work, (void *)(index + 1));
        for (int index = 0; index < 3; index++) join(threads[index]);
        break;
    }
    case 'e':
        join(start_thread(leave_bare, NULL));
        break;
    case 'l':
        total = ((double (*)(double))dlsym(dlopen("libm.so.6", RTLD_NOW), "cbrt"))(125) + 0.5;
        break;
    case 's':
        on_signal(SIGUSR1, handle, 0), on_signal(SIGUSR2, handle, 0);
        raise(SIGUSR1), raise(SIGUSR2);
        break;
    case 'f':
        total = *(volatile long *)8;
        break;
    case 'i':
        CHECK_EQ(write(1, "ready\n", 6), 6);
        while (!is_released) spins++;
        break;
    case 'b':
        CHECK_EQ(write(1, "ready\n", 6), 6);
        total = read(0, &count, 1);
        break;
    case 'v':
        hold_vectors();
        break;
    case 'd':
        total = descend(200);
    }
    printf("total %ld\n", total);
    return 3;
}
