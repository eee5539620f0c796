// iretq and a far return within the 64-bit code segment work as branches.
// only: x86-64
#include "check.h"

ASSEMBLY(R"(
transfer: mov %rsp, %rdx
          mov %ss, %eax
          push %rax
          push %rdx
          pushf
          orl $1, (%rsp)
          mov %cs, %eax
          push %rax
          lea 1f(%rip), %rcx
          push %rcx
          iretq
          ud2
1:        push %rax
          lea 2f(%rip), %rcx
          push %rcx
          lretq
          ud2
2:        mov $40, %eax
          adc $1, %eax
          ret
)");
extern char transfer[];

int main(void) {
    CHECK_RETURNS(transfer, 42);
    return ok();
}
