// Touches the elements that AVX-512 masks allow: some, all, none, and one of those that exist.
#include "api.h"

FUNCTION(partial, "kmovq %rsi, %k3; kxnorq %k1, %k1, %k1; vmovdqu16 (%rdi), %zmm0{%k3};"
                  "vmovdqu8 %zmm0, (%rdi){%k1}; kxorq %k1, %k1, %k1; vpcmpeqb (%rdi), %zmm0, %k2{%k1};"
                  "kmovq %rdx, %k7; vmovdqu32 (%rdi), %zmm0{%k7}; vzeroupper; ret");

int main(void) {
    char data[64] = {0};
    partial(data, 0x80000019L, 0x30002L);
    return ok();
}
