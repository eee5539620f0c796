// A call, return or indirect jump that faults on its stack, its operand or a non-canonical
// target reports its own pc, and has changed no register.
// only: x86-64
#include "check.h"

// attempt(branch, stack, operand) runs the branch with that rsp, and the operand in rbx.
ASSEMBLY(R"(
attempt:  .irp reg, rbx,rbp,r12,r13,r14,r15
          push %\reg
          .endr
          mov %rsp, own_stack(%rip)
          mov %rdi, branch(%rip)
          mov %rsi, %rsp
          mov %rdx, %rbx
          .set value, 100
          .irp reg, r8,r9,r10,r11,r12,r13,r14,r15,rdi,rsi,rbp
          mov $value, %\reg
          .set value, value + 1
          .endr
          mov $112, %edx
          mov $113, %eax
          mov $114, %ecx
          cmp %ecx, %eax
          jmp *branch(%rip)
resume:   mov own_stack(%rip), %rsp
          .irp reg, r15,r14,r13,r12,rbp,rbx
          pop %\reg
          .endr
          ret
call_direct:   call resume
call_register: call *%rbx
call_memory:   call *(%rbx)
jump_register: jmp *%rbx
jump_memory:   jmp *(%rbx)
return_plain:  ret
return_pop:    ret $16
)");
void attempt(void *branch, void *stack, void *operand);
extern char resume[], call_direct[], call_register[], call_memory[], jump_register[],
    jump_memory[], return_plain[], return_pop[];
void *own_stack, *branch;

struct fault { void *branch, *stack, *operand, *address; };
static struct fault expected;
static volatile int faults;

static void handler(int sig, siginfo_t *info, void *context) {
    greg_t *regs = REGS(context);
    CHECK_EQ(regs[REG_RIP], expected.branch);
    CHECK_EQ(regs[REG_RSP], expected.stack);
    CHECK_EQ(info->si_addr, expected.address);
    for (int i = REG_R8; i <= REG_RCX; i++)
        CHECK_EQ(regs[i], i == REG_RBX ? (long)expected.operand : 100 + i);
    CHECK_EQ(regs[REG_EFL] & 0x8d5, 0x95);  // What the cmp left.
    regs[REG_RIP] = (greg_t)resume;
    faults++;
}

int main(void) {
    void **good = (void **)map(2 * PAGE, RW) + 512, **bad = (void **)map(PAGE, PROT_NONE) + 8;
    void *wild = (void *)(1UL << 63);
    good[0] = wild;
    good[1] = resume;
    const struct fault cases[] = {
        {call_direct, bad, NULL, bad - 1},     {call_register, bad, resume, bad - 1},
        {call_memory, bad, good + 1, bad - 1}, {call_memory, good, bad, bad},
        {jump_memory, good, bad, bad},         {return_plain, bad, NULL, bad},
        {return_pop, bad, NULL, bad},          {call_register, good, wild, NULL},
        {jump_register, good, wild, NULL},     {return_plain, good, NULL, NULL},
    };
    use_alternate_stack(0);
    on_signal(SIGSEGV, handler, SA_ONSTACK);
    for (int i = 0; i < 1000; i++) {
        expected = cases[i % 10];
        attempt(expected.branch, expected.stack, expected.operand);
    }
    CHECK_EQ(faults, 1000);
    return ok();
}
