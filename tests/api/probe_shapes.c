// Functions whose first instructions are awkward to move, and some that must be refused.
#include "api.h"

long data = 40;
long (*pointer)(void);

FUNCTION(caller_address, "mov (%rsp), %rax; ret");
FUNCTION(loads_relative, "mov data(%rip), %rax; ret");
FUNCTION(compares_relative, "cmpq $40, data(%rip); sete %al; movzbl %al, %eax; ret");
FUNCTION(branches, "test %edi, %edi; je 1f; mov $1, %eax; ret; 1: mov $2, %eax; ret");
FUNCTION(branches_on_count, "mov %edi, %ecx; jrcxz 1f; mov $1, %eax; ret; 1: mov $2, %eax; ret");
FUNCTION(loops_within, "nop; 1: dec %edi; jne 1b; lea 9(%rdi), %eax; ret");
FUNCTION(calls, "push %rbx; call caller_address; pop %rbx; ret");
FUNCTION(calls_pointer, "call *pointer(%rip); ret");
FUNCTION(calls_stack, "push %rdi; nop; call *(%rsp); pop %rdi; ret");
FUNCTION(jumps, "jmp loads_relative; .nops 3");
FUNCTION(enters_kernel, "push $39; pop %rax; syscall; ret");
FUNCTION(padded, "mov %edi, %eax; ret; .nops 2");
FUNCTION(relocated, "xor %eax, %eax; 1: add data(%rip), %rax; push %rax; call padded; pop %rax; dec %edi; jne 1b; ret");

long labelled(void);
ASSEMBLY(".globl labelled; .type labelled, @function; labelled: jmp there; back: mov $8, %eax; ret; there: jmp back");

FUNCTION(too_short, "mov %edi, %eax; ret");
FUNCTION(shared_start, "mov %edi, %eax; shared_rest: add $1000, %eax; ret");
FUNCTION(hides_code, "jmp *%rdi; mov $3, %eax; ret");
FUNCTION(returns_inside, "call *%rdi; add $1000, %rax; ret");
FUNCTION(dispatches, "nop; 1: dec %esi; nop; nop; jne 1b; jmp *%rdi");
ASSEMBLY(".skip 300, 0xcc");
FUNCTION(far_sharer, "mov $7, %eax; jmp shared_rest");

int main(void) {
    pointer = caller_address;
    CHECK(loads_relative() == 40 && compares_relative() == 1 && jumps() == 40);
    CHECK(branches(1) == 1 && branches(0) == 2 && branches_on_count(1) == 1 && branches_on_count(0) == 2);
    CHECK_EQ(loops_within(5), 9);
    CHECK_EQ(calls(), (long)calls + 6);
    CHECK_EQ(calls_pointer(), (long)calls_pointer + 6);
    CHECK_EQ(calls_stack(loads_relative), 40);
    CHECK_EQ(enters_kernel(), getpid());
    CHECK(relocated(3) == 120 && labelled() == 8);
    CHECK(too_short(4) == 4 && shared_start(1) == 1001 && far_sharer() == 1007);
    return ok();
}
