// Threads follow one another, and each must find the tool's thread-local values new.
#include "api.h"

static void *work(void *unused) {
    CHECK_EQ(ask(), 11);
    CHECK_EQ(ask(), 22);
    return NULL;
}

int main(void) {
    for (int round = 0; round < 20; round++) {
        join(start_thread(work, NULL));
        // The kernel may still have the thread for a moment.
        usleep(1000);
    }
    return ok();
}
