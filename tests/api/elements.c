// Touches some of the elements of a gather and of a masked store.
#include "api.h"

FUNCTION(partial, "vmovdqu (%rsi), %xmm1; vmovdqu (%rdx), %xmm2; vmovdqa %xmm2, %xmm3;"
                  "vpgatherdd %xmm2, (%rdi, %xmm1, 4), %xmm0; vpmaskmovd %xmm0, %xmm3, (%rdi); ret");

int main(void) {
    int data[8] = {0, 1, 2, 3, 4, 5, 6, 7}, indices[] = {7, 5, 3, 1}, mask[] = {-1, 0, -1, -1};
    partial(data, indices, mask);
    CHECK(data[0] == 7 && data[1] == 1 && data[2] == 3 && data[3] == 1);
    return ok();
}
