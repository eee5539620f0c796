// Gives insertions and their arguments known values.
#include "api.h"

FUNCTION(branch, "test %rdi, %rdi; jz 1f; nop; 1: ret");
FUNCTION(choose, "test %rdi, %rdi; cmovnz %rdi, %rax; ret");
FUNCTION(fill, "mov %rsi, %rcx; rep stosw; ret");
FUNCTION(eight, "mov 16(%rsp), %rax; ret");
FUNCTION(call_eight, "push $8; push $7; mov $1, %edi; call eight; pop %rcx; pop %rcx; ret");
FUNCTION(close_it, "mov $3, %eax; syscall; ret");
FUNCTION(edited, "mov %rdi, %rax; add %rsi, %rax; ret");
FUNCTION(vector, "movq %rdi, %xmm1; clc; movq %xmm1, %rax; adc $0, %rax; ret");
FUNCTION(deleted, "mov $1, %eax; ud2; ret");
FUNCTION(jumped, "mov $1, %eax; ret");
FUNCTION(jumped_through, "mov $1, %eax; ret");
FUNCTION(resumed, "mov %rdi, %rax; ret");
FUNCTION(two, "mov $2, %eax; ret");
FUNCTION(raw, "mov %rdi, %rax; ret");

int main(void) {
    short words[3];
    branch(0L), branch(1L);
    choose(0L), choose(5L);
    fill(words, 0L), fill(words, 3L);
    CHECK_EQ(call_eight(), 8);
    CHECK_EQ(close_it(999L), -EBADF);
    CHECK_EQ(edited(1L, 2L), 10 + 200);
    CHECK_EQ(vector(20L), 41);
    CHECK_EQ(deleted(), 1);
    CHECK_EQ(jumped(), 2);
    CHECK_EQ(jumped_through(two), 2);
    CHECK_EQ(resumed(0L), 3);
    CHECK_EQ(raw(0L), 0);
    CHECK_EQ(raw(4L), 4 + 7);
    return ok();
}
