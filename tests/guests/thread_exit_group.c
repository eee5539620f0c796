// exit or a fatal signal in any thread ends all the others, whether they spin, block or start
// more threads.
#include "check.h"

static void *spin(void *unused) {
    for (;;) __asm__ volatile("");
    return NULL;
}

static void *nothing(void *unused) { return NULL; }

static void *multiply(void *unused) {
    for (;;) join(start_thread(nothing, NULL));
    return NULL;
}

static void *end(void *fatally) {
    if (fatally) __builtin_trap();
    exit(4);
}

static void end_among_threads(void *fatally) {
    start_thread(spin, NULL);
    start_thread(multiply, NULL);
    join(start_thread(end, fatally));
}

int main(void) {
    for (int i = 0; i < 5; i++) {
        CHECK_EQ(IN_CHILD(end_among_threads(NULL)), W_EXITCODE(4, 0));
        CHECK_EQ(killed_by(IN_CHILD(end_among_threads("yes"))), SIGILL);
    }
    return ok();
}
