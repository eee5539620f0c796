// A detached musl thread unmaps its own stack and thread data before it exits.
// compiler: musl-gcc
// only: x86-64
#include "check.h"
#include <semaphore.h>

static sem_t finished;

static void *finish(void *unused) {
    CHECK_EQ(pthread_detach(pthread_self()), 0);
    sem_post(&finished);
    return NULL;
}

int main(void) {
    sem_init(&finished, 0, 0);
    for (int i = 0; i < 200; i++) {
        start_thread(finish, NULL);
        CHECK(sem_wait(&finished) == 0);
    }
    return ok();
}
