// A signal frame that cannot be written, or read back by sigreturn, raises SIGSEGV.
// only: x86-64
#include "check.h"

static void handler(int sig, siginfo_t *info, void *context) { _exit(sig); }

static void signal_onto_bad_stack(void) {
    stack_t stack = use_alternate_stack(0);
    CHECK(mprotect(stack.ss_sp, stack.ss_size, PROT_NONE) == 0);
    on_signal(SIGUSR1, handler, SA_ONSTACK);
    raise(SIGUSR1);
}

static void return_from_no_frame(void) {
    uint8_t *frame = map(PAGE, PROT_NONE) + 64;
    __asm__ volatile("mov %0, %%rsp; syscall" : : "r"(frame), "a"(SYS_rt_sigreturn));
}

int main(void) {
    CHECK_EQ(killed_by(IN_CHILD(signal_onto_bad_stack())), SIGSEGV);
    CHECK_EQ(killed_by(IN_CHILD(return_from_no_frame())), SIGSEGV);
    on_signal(SIGSEGV, handler, 0);
    CHECK_EQ(IN_CHILD(signal_onto_bad_stack()), W_EXITCODE(SIGSEGV, 0));
    on_signal(SIGSEGV, handler, SA_ONSTACK);
    CHECK_EQ(killed_by(IN_CHILD(signal_onto_bad_stack())), SIGSEGV);
    CHECK_EQ(IN_CHILD(use_alternate_stack(0); return_from_no_frame()), W_EXITCODE(SIGSEGV, 0));
    return ok();
}
