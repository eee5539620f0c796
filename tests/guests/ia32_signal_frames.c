// Both kinds of frame have the kernel's layout, and a handler's changes to either take effect.
// only: i386
// build: -O2 -pthread -no-pie -fno-pic
#include "ia32.h"
#include <execinfo.h>

static siginfo_t last;
long self;

static void check_and_edit(struct sigcontext *context, void *first_argument) {
    CHECK_EQ((uintptr_t)first_argument % 16, 0);
    CHECK_EQ(context->esi, 0x5151);
    struct _fpstate *x87 = context->fpstate;
    CHECK_EQ(((uintptr_t)x87 + 112) % 64, 0);
    CHECK_EQ(x87->magic, 0);
    CHECK_EQ(x87->tag, 0xffff1fff);  // A one, and a zero above it.
    CHECK_EQ(x87->_st[1].exponent, 0x3fff);
    CHECK_EQ(x87->_xmm[1].element[0], 0x5151);
    x87->_st[1].exponent += 3;
    x87->_xmm[1].element[0] = 20;
    context->esi = 300;
    void *frames[4];
    CHECK_EQ(backtrace(frames, 4), 4);
    CHECK(frames[2] == (void *)context->eip || frames[3] == (void *)context->eip);
}

static void old_handler(int sig, ...) {
    char *arguments = (char *)__builtin_frame_address(0) + 8;
    CHECK_EQ(sig, SIGUSR1);
    check_and_edit((struct sigcontext *)(arguments + 4), arguments);
}

static void new_handler(int sig, siginfo_t *info, void *context) {
    char *arguments = (char *)__builtin_frame_address(0) + 8;
    CHECK_EQ(info, arguments + 12);
    CHECK_EQ(context, info + 1);
    check_and_edit((struct sigcontext *)REGS(context), arguments);
}

static __attribute__((regparm(3))) void keep_info(int sig, siginfo_t *info, void *context) {
    CHECK_EQ(sig, info->si_signo);
    last = *info;
}

#define CHECK_EDITS()                                                                                     \
    CHECK_EAX("fld1; fldz; mov $0x5151, %%esi; movd %%esi, %%xmm1; push %%ebx; mov self, %%ebx;"          \
              "mov $10, %%ecx; mov $37, %%eax; int $0x80; pop %%ebx; fstp %%st; push %%eax; fistpl (%%esp);" \
              "pop %%eax; movd %%xmm1, %%ecx; add %%ecx, %%eax; add %%esi, %%eax", 328)

int main(void) {
    void *frame;
    backtrace(&frame, 1);
    self = getpid();
    signal(SIGUSR1, (sighandler_t)old_handler);
    CHECK_EDITS();
    on_signal(SIGUSR1, new_handler, 0);
    CHECK_EDITS();

    on_signal(SIGCHLD, (void (*)(int, siginfo_t *, void *))(uintptr_t)keep_info, SA_RESTART);
    CHECK_EQ(IN_CHILD(_exit(9)), 9 << 8);
    CHECK(last.si_code == CLD_EXITED && last.si_status == 9 && last.si_pid > 0);
    sigqueue(self, SIGCHLD, (union sigval){.sival_int = 55});
    CHECK(last.si_code == SI_QUEUE && last.si_value.sival_int == 55 && last.si_pid == self);

    sigset_t set = set_of(SIGUSR2);
    change_mask(SIG_BLOCK, SIGUSR2);
    sigqueue(self, SIGUSR2, (union sigval){.sival_int = 66});
    CHECK_EQ(sigtimedwait(&set, &last, &(struct timespec){1, 0}), SIGUSR2);
    CHECK(last.si_value.sival_int == 66 && last.si_pid == self);
    CHECK_FAILS(sigtimedwait(&set, &last, &(struct timespec){0, 1000}), EAGAIN);
    return ok();
}
