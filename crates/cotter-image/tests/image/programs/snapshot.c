// Prints its images, registers and stack from a signal handler, and libc's backtrace from there.
#define _GNU_SOURCE
#include <execinfo.h>
#include <link.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>

static char **stack_top;

static int print_image(struct dl_phdr_info *info, size_t size, void *program) {
    printf("image %lx %s\n", info->dlpi_addr, *info->dlpi_name ? info->dlpi_name : (char *)program);
    return 0;
}

static void handler(int number) {
    void *callers[64];
    int count = backtrace(callers, 64);
    for (int i = 1; i < count; i++)
        printf("caller %lx\n", (long)callers[i]);
    long pc, frame, *stack;
    __asm__ volatile("lea (%%rip), %0; mov %%rsp, %1; mov %%rbp, %2"
                     : "=a"(pc), "=c"(stack), "=d"(frame));
    printf("registers %lx %lx %lx\n", pc, (long)stack, frame);
    for (; (char **)stack < stack_top; stack++)
        printf("word %lx\n", *stack);
    dl_iterate_phdr(print_image, stack_top[0]);
    exit(0);
}

// Faults at its first byte, so the byte before belongs to other code.
__attribute__((naked, noinline)) static void trap(void) { __asm__("ud2"); }

static int compare(const void *a, const void *b) {
    trap();
    return 0;
}

int main(int count, char **arguments) {
    stack_top = arguments;
    signal(SIGILL, handler);
    int numbers[] = {2, 1};
    qsort(numbers, 2, sizeof(int), compare);
    return 1;
}
