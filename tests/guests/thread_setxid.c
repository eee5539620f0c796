// setuid reaches every thread through the C library's own signal 33, before and after more
// threads start.
#include "check.h"

static volatile int stop;

static void *spin(void *unused) {
    while (!stop) sched_yield();
    return &errno;
}

int main(void) {
    pthread_t threads[4];
    for (int i = 0; i < 4; i++) {
        threads[i] = start_thread(spin, NULL);
        CHECK(setuid(getuid()) == 0 && setgid(getgid()) == 0);
    }
    stop = 1;
    for (int i = 0; i < 4; i++) CHECK(join(threads[i]) != &errno);
    return ok();
}
