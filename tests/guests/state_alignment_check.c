// With alignment checks on, only the program's own misaligned accesses fault: not its branches,
// system calls or generated code.
// only: x86-64
#include "check.h"
#include <setjmp.h>

ASSEMBLY(R"(
template:     nop
              pushf
              orl $0x40000, (%rsp)
              popf
              mov $39, %eax               # getpid()
              syscall
              call 1f
              lea 2f(%rip), %rax
              jmp *%rax
1:            ret
2:            mov (%rdi), %eax
              pushf
              andl $~0x40000, (%rsp)
              popf
              ret
template_end:
)");
extern char template[], template_end[];
static sigjmp_buf escape;

static void handler(int sig, siginfo_t *info, void *context) {
    __asm__ volatile("pushf; andl $~0x40000, (%rsp); popf");
    siglongjmp(escape, info->si_code);
}

int main(void) {
    static int words[2] = {7, 8};
    uint8_t *copy = map(PAGE, RWX);
    memcpy(copy, template, template_end - template);
    on_signal(SIGBUS, handler, 0);
    for (volatile int round = 0; round < 20; round++) {
        int (*volatile load)(void *) = round % 2 ? (void *)copy : (void *)template;
        CHECK_EQ(load(words), 7);
        int code = sigsetjmp(escape, 1);
        if (code == 0) load((char *)words + 1), FAIL("a misaligned load did not fault\n");
        CHECK_EQ(code, BUS_ADRALN);
    }
    return ok();
}
