// A thread that spins in a loop leaves it when another thread patches the loop's jump.
// only: x86-64
#include "check.h"

static uint8_t *code;
static volatile int passes;

static void *spin(void *unused) { return (void *)(long)((int (*)(volatile int *))code)(&passes); }

int main(void) {
    code = map(PAGE, RWX);
    for (int round = 0; round < 10; round++) {
        memcpy(code, "\xff\x07\xeb\xfc", 4);  // 1: incl (%rdi); jmp 1b
        emit_return(code + 4, round);
        passes = 0;
        pthread_t thread = start_thread(spin, NULL);
        while (passes < 100000) sched_yield();
        ((volatile uint8_t *)code)[3] = 0;
        CHECK_EQ(join(thread), round);
    }
    return ok();
}
