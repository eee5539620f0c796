// The tool moves the operands of each function's second instruction up by SHIFT bytes.
#include "api.h"
#define SHIFT 256
#define ON_STACK(text) "xchg %rdi, %rsp; " text "; mov %rsp, %rdx; mov %rdi, %rsp; "

FUNCTION(moved_load, "nop; mov 8(%rdi), %rax; ret");
FUNCTION(moved_add, "nop; addq $5, (%rdi); ret");
FUNCTION(moved_push, ON_STACK("push %rsi") "mov %rdx, %rax; ret");
FUNCTION(moved_pop, ON_STACK("pop %rax") "add %rdx, %rax; ret");
FUNCTION(moved_call, ON_STACK("call 1f; 1: nop") "mov %rdx, %rax; ret");
FUNCTION(moved_return, "xchg %rdi, %rsp; ret");
FUNCTION(landing, "mov %rsp, %rax; mov %rdi, %rsp; ret");
FUNCTION(moved_leave, "xchg %rdi, %rbp; leave; lea (%rsp, %rbp), %rax; mov %rdi, %rbp;"
                      "mov %r8, %rsp; ret");
FUNCTION(call_leave, "mov %rsp, %r8; jmp moved_leave");
FUNCTION(moved_string, "mov %rdx, %rcx; rep movsq; mov %rdi, %rax; ret");
FUNCTION(moved_xlat, "xchg %rdi, %rbx; xlat; mov %rdi, %rbx; movzbl %al, %eax; ret");
FUNCTION(call_xlat, "mov %rsi, %rax; jmp moved_xlat");
FUNCTION(moved_bit, "xor %eax, %eax; bts %rsi, (%rdi); setc %al; ret");
// Here the tool adds the third argument to the destination alone.
FUNCTION(narrow_copy, "mov $2, %ecx; addr32 rep movsq; lea (%rdi, %rsi), %rax; ret");

static long low[2 * SHIFT / 8];

int main(void) {
    long *high = low + SHIFT / 8;
    high[1] = 11;
    CHECK_EQ(moved_load(low), 11);
    moved_add(low + 1);
    CHECK_EQ(high[1], 16);
    CHECK_EQ(moved_push(low + 3, 33L), low + 2);
    CHECK_EQ(high[2], 33);
    CHECK_EQ(moved_pop(low + 2), (long)(low + 3) + 33);
    CHECK_EQ(moved_call(low + 5), low + 4);
    CHECK_EQ(high[4], (long)moved_call + 8);
    high[6] = (long)landing;
    CHECK_EQ(moved_return(low + 6), low + 7);
    CHECK_EQ(call_leave(low + 2), (long)(low + 3) + 33);
    CHECK_EQ(moved_string(low + 10, low + 1, 2L), low + 12);
    CHECK(high[10] == 16 && high[11] == 33);
    CHECK_EQ(call_xlat(low, 16L), 33);
    CHECK_EQ(moved_bit(low, 64L * 20 + 3), 0);
    CHECK_EQ(moved_bit(low + 21, -64L + 3), 1);
    CHECK_EQ(high[20], 8);
    long *source = mmap(NULL, PAGE, RW, MAP_PRIVATE | MAP_ANONYMOUS | MAP_32BIT, -1, 0);
    source[0] = 5, source[1] = 6;
    CHECK_EQ(narrow_copy(8L, (long)source + (1L << 40), high + 23), 24 + (long)(source + 2));
    CHECK(high[24] == 5 && high[25] == 6);
    for (int index = 0; index < SHIFT / 8; index++) CHECK_EQ(low[index], 0);
    return ok();
}
