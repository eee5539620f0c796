// A program starts with zero in its registers, flags and segment bases, and with an aligned
// stack that begins with argc.
// build: -O2 -static -Wl,-e,entry
// only: x86-64
#include "check.h"
#include <asm/prctl.h>

ASSEMBLY(R"(
       .globl entry
entry: pushf
       pop flags(%rip)
       mov %rsp, stack(%rip)
       .irp reg, rax,rbx,rcx,rdx,rsi,rdi,rbp,r8,r9,r10,r11,r12,r13,r14,r15
       or %\reg, registers(%rip)
       .endr
       .irp number, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15
       movq %xmm\number, %rax
       or %rax, registers(%rip)
       .endr
       stmxcsr mxcsr(%rip)
       mov $158, %eax  # arch_prctl(ARCH_GET_FS)
       mov $0x1003, %edi
       lea fs_base(%rip), %rsi
       syscall
       jmp _start
)");
long flags, registers, mxcsr, fs_base = -1, *stack;

int main(int argc, char **argv) {
    CHECK_EQ(flags, 0x202);
    CHECK_EQ(registers, 0);
    CHECK_EQ(mxcsr, 0x1f80);
    CHECK_EQ(fs_base, 0);
    CHECK_EQ((uintptr_t)stack % 16, 0);
    CHECK_EQ(stack + 1, argv);
    return ok();
}
