// Indirect calls and jumps may take their target from the stack, even from the word that the
// call is about to overwrite, or from thread-local data.
// only: x86-64
#include "check.h"

ASSEMBLY(R"(
branches: xor %eax, %eax
          lea add_one(%rip), %rdx
          push %rdx
          call *(%rsp)
          pop %rcx
          call *-8(%rsp)
          mov %rdx, %fs:target@tpoff
          call *%fs:target@tpoff
          notrack call *%rdx
          bnd call add_one
          mov %rdx, -16(%rsp)
          jmp *-16(%rsp)
add_one:  inc %eax
          rep ret
)");
extern char branches[];
__thread void *target;

int main(void) {
    for (int i = 0; i < 100000; i++) CHECK_EQ(call_code(branches), 6);
    return ok();
}
