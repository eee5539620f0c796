// SS_AUTODISARM disables the alternate stack while a handler runs on it; without it, the stack
// cannot be changed meanwhile.
#include "check.h"

#define AUTODISARM (int)(1U << 31)
static stack_t stack;
static volatile int runs;

static void handler(int sig, siginfo_t *info, void *context) {
    stack_t now, *saved = &((ucontext_t *)context)->uc_stack;
    CHECK((uintptr_t)&now - (uintptr_t)stack.ss_sp < stack.ss_size);
    CHECK(saved->ss_sp == stack.ss_sp && saved->ss_size == stack.ss_size);
    CHECK(sigaltstack(NULL, &now) == 0);
    CHECK_EQ(now.ss_flags, stack.ss_flags ? SS_DISABLE : SS_ONSTACK);
    if (!stack.ss_flags) CHECK_FAILS(sigaltstack(&stack, NULL), EPERM);
    runs++;
}

int main(void) {
    on_signal(SIGUSR1, handler, SA_ONSTACK);
    for (int i = 0; i < 2; i++) {
        stack_t after;
        stack = use_alternate_stack(i ? AUTODISARM : 0);
        raise(SIGUSR1);
        CHECK(sigaltstack(NULL, &after) == 0 && after.ss_sp == stack.ss_sp);
        CHECK_EQ(after.ss_flags, stack.ss_flags);
    }
    CHECK_EQ(runs, 2);
    return ok();
}
