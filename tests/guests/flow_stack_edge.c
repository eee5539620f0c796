// A call whose word is the last one of the stack, with nothing mapped below, does not fault.
// only: x86-64
#include "check.h"

ASSEMBLY(R"(
on_stack: xchg %rdi, %rsp
          lea callee(%rip), %rdx
          xor %eax, %eax
          call callee
          call *%rdx
          mov %rdi, %rsp
          ret
callee:   inc %eax
          ret
)");
int on_stack(void *stack);

int main(void) {
    uint8_t *page = map(3 * PAGE, PROT_NONE) + PAGE;
    CHECK(mprotect(page, PAGE, RW) == 0);
    for (int i = 0; i < 2000; i++) CHECK_EQ(on_stack(page + (i % 2 ? 8 : PAGE)), 2);
    return ok();
}
