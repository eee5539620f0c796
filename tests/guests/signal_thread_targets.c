// A signal for the process goes to the one thread that has it unblocked, and one for a thread
// waits for that thread.
#include "check.h"
#include <semaphore.h>

static sem_t handled;
static volatile pid_t receiver, worker;

static void handler(int sig, siginfo_t *info, void *context) {
    receiver = gettid();
    sem_post(&handled);
}

static void *receive(void *unused) {
    CHECK(is_blocked(SIGUSR1));
    worker = gettid();
    change_mask(SIG_UNBLOCK, SIGUSR1);
    for (;;) pause();
    return NULL;
}

int main(void) {
    sem_init(&handled, 0, 0);
    on_signal(SIGUSR1, handler, 0);
    change_mask(SIG_BLOCK, SIGUSR1);
    raise(SIGUSR1);
    start_thread(receive, NULL);
    for (int i = 0; i < 300; i++) {
        CHECK(kill(getpid(), SIGUSR1) == 0 && sem_wait(&handled) == 0);
        CHECK_EQ(receiver, worker);
    }
    change_mask(SIG_UNBLOCK, SIGUSR1);
    CHECK_EQ(receiver, gettid());
    return ok();
}
