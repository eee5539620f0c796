// A call writes one word and a return writes none: the words further below rsp survive both.
// only: x86-64
#include "check.h"

// Returns the bits in which any of the words has changed.
ASSEMBLY(R"(
changes: lea callee(%rip), %rdx
         .irp offset, 16,24,32,40,128,136,512
         movq $\offset, -\offset(%rsp)
         .endr
         call callee
         call *%rdx
         call other
         xor %eax, %eax
         .irp offset, 16,24,32,40,128,136,512
         mov -\offset(%rsp), %ecx
         xor $\offset, %ecx
         or %ecx, %eax
         .endr
         ret
other:   jmp *%rdx
callee:  ret
)");
extern char changes[];

int main(void) {
    for (int i = 0; i < 200000; i++) CHECK_EQ(call_code(changes), 0);
    return ok();
}
