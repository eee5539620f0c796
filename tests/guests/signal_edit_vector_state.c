// A handler starts with clean vector state, finds the program's in its frame, and can edit it.
// only: x86-64
#include "check.h"
#include <xmmintrin.h>

enum { DEFAULT_MXCSR = 0x1f80, ROUND_UP = 0x5f80, ROUND_DOWN = 0x3f80 };

static void handler(int sig, siginfo_t *info, void *context) {
    fpregset_t saved = ((ucontext_t *)context)->uc_mcontext.fpregs;
    CHECK_EQ(_mm_getcsr(), DEFAULT_MXCSR);
    CHECK_EQ((uintptr_t)saved % 64, 0);
    CHECK_EQ(saved->mxcsr, ROUND_UP);
    saved->mxcsr = ROUND_DOWN;
    saved->_xmm[9].element[0] += 1000;
}

int main(void) {
    on_signal(SIGTRAP, handler, 0);
    for (int i = 1; i < 300; i++) {
        int value = i;
        _mm_setcsr(ROUND_UP);
        __asm__ volatile("movd %0, %%xmm9; int3; movd %%xmm9, %0" : "+r"(value) : : "xmm9");
        CHECK_EQ(value, i + 1000);
        CHECK_EQ(_mm_getcsr(), ROUND_DOWN);
    }
    return ok();
}
