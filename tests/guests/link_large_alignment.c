// Segments keep an alignment larger than a page, and a large bss starts as zeros.
// build: -O2 -fPIE -pie -Wl,-z,max-page-size=0x200000
#include "check.h"

_Alignas(0x200000) char aligned[16] = "data";
char zeros[64 << 20];

int main(void) {
    char *volatile data = aligned, *volatile bss = zeros;
    CHECK_EQ((uintptr_t)data % 0x200000, 0);
    CHECK_EQ(strcmp(data, "data"), 0);
    for (int i = 0; i < 2 * PAGE; i++) CHECK_EQ(bss[i], 0);
    CHECK_EQ(bss[sizeof zeros - 1], 0);
    return ok();
}
