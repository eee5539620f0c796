// An exception, a thread's exit, a cancellation and a longjmp each leave a function that is wrapped
// three times over, and the caller finds its registers and runs its destructors.
#include "../guests/check.h"
#include <setjmp.h>

enum Way { RETURN, THROW, EXIT, CANCEL, JUMP };

static jmp_buf target;
static int destroyed;

struct Guard { ~Guard() { destroyed++; } };

extern "C" NOINLINE long leave(long way, long, long, long, long, long, long seventh) {
    Guard guard;
    CHECK_EQ(seventh, 7);
    if (way == THROW) throw 5;
    if (way == EXIT) pthread_exit(&destroyed);
    if (way == CANCEL) pthread_cancel(pthread_self()), pause();
    if (way == JUMP) longjmp(target, 1);
    return 1;
}

static NOINLINE long opaque(long value) { return value; }

static void *leave_thread(void *way) {
    Guard guard;
    leave((long)way, 2, 3, 4, 5, 6, 7);
    return NULL;
}

int main() {
    for (int round = 0; round < 3; round++) {
        long a = opaque(1), b = opaque(2), c = opaque(3), d = opaque(4), e = opaque(5), caught = 0;
        try {
            leave(THROW, 2, 3, 4, 5, 6, 7);
        } catch (int thrown) {
            caught = thrown;
        }
        CHECK(caught == 5 && opaque(a) == 1 && opaque(b) == 2 && opaque(c) == 3 && opaque(d) == 4 && opaque(e) == 5);
    }
    CHECK_EQ(destroyed, 3);
    const long ways[] = {EXIT, CANCEL};
    for (long way : ways) {
        pthread_t thread;
        void *result;
        pthread_create(&thread, NULL, leave_thread, (void *)way);
        pthread_join(thread, &result);
        CHECK(result == (way == EXIT ? &destroyed : PTHREAD_CANCELED));
    }
    CHECK_EQ(destroyed, 7);
    [] () NOINLINE { if (!setjmp(target)) leave(JUMP, 2, 3, 4, 5, 6, 7); }();
    CHECK_EQ(leave(RETURN, 2, 3, 4, 5, 6, 7), 111);
    CHECK(!is_blocked(SIGUSR1));
    return ok();
}
