// The tool changes the GS base, MXCSR, a mask and the x87 stack.
#include "api.h"

FUNCTION(scaled_one, "fld1; push %rax; call ask; fistpll (%rsp); pop %rax; ret");
FUNCTION(through_gs, "mov %gs:0, %rax; ret");
FUNCTION(next_mask, "kmovw %esi, %k3; call ask; kmovw %k5, %eax; ret");

int main(void) {
    long word = 77;
    CHECK_EQ(scaled_one(&word), 8);
    CHECK_EQ(through_gs(), 77);
    CHECK_EQ(__builtin_ia32_stmxcsr() & ~0x3f, 0x7f80);
    if (__builtin_cpu_supports("avx512f")) CHECK_EQ(next_mask(&word, 41), 42);
    return ok();
}
