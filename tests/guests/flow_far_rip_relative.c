// Code in the middle of a huge mapping reaches data almost 2 GiB away on either side, which no
// one place outside the mapping could.
// only: x86-64
#include "check.h"

ASSEMBLY(R"(
         .set FAR, 0x7ff00000
pattern: mov pattern - FAR(%rip), %eax
         add pattern + FAR(%rip), %eax
         addl $1, pattern + FAR + 4(%rip)
         lea pattern - FAR(%rip), %rcx
         add (%rcx), %eax
         movd pattern + FAR(%rip), %xmm0
         push pattern - FAR(%rip)
         pop pattern + FAR + 8(%rip)
         call *pattern + FAR + 16(%rip)
         jmp *pattern - FAR + 16(%rip)
pattern_end:
add_xmm0: movd %xmm0, %ecx
         add %ecx, %eax
         ret
)");
extern char pattern[], pattern_end[], add_xmm0[];
enum { FAR = 0x7ff00000 };

int main(void) {
    uint8_t *code = map(8UL << 30, PROT_NONE) + (4UL << 30);
    long *low = (long *)(code - FAR), *high = (long *)(code + FAR);
    CHECK(!mprotect(code, PAGE, RW) && !mprotect(low, PAGE, RW) && !mprotect(high, PAGE, RW));
    memcpy(code, pattern, pattern_end - pattern);
    CHECK(mprotect(code, PAGE, RX) == 0);
    low[0] = 1;
    high[0] = 10;
    low[2] = high[2] = (long)add_xmm0;
    CHECK_RETURNS(code, 32);
    CHECK_EQ(high[0] >> 32, 300);
    CHECK_EQ(high[1], 1);
    return ok();
}
