// Threads generate and run far more code than a small cache holds, and all of it still runs
// rightly the second time.
#include "check.h"

enum { FUNCTIONS = 10000, STRIDE = 16 };

static void *generate_and_run(void *protection) {
    uint8_t *code = map(FUNCTIONS * STRIDE, RW);
    for (int i = 0; i < FUNCTIONS; i++) emit_return(code + i * STRIDE, i);
    CHECK(mprotect(code, FUNCTIONS * STRIDE, (long)protection) == 0);
    for (int i = 0; i < 2 * FUNCTIONS; i++)
        CHECK_EQ(call_code(code + i % FUNCTIONS * STRIDE), i % FUNCTIONS);
    return NULL;
}

int main(void) {
    pthread_t other = start_thread(generate_and_run, (void *)RWX);
    generate_and_run((void *)RX);
    join(other);
    return ok();
}
