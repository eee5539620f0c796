// int 0x80 in 64-bit code makes a 32-bit system call, and leaves rcx and r11 alone.
// only: x86-64
#include "check.h"

enum { EXIT = 1, GETPID = 20 };

static long legacy_call(long number, long argument) {
    register long r11 __asm__("r11") = 11;
    long rcx = 12;
    __asm__ volatile("int $0x80" : "+a"(number), "+c"(rcx), "+r"(r11) : "b"(argument) : "memory");
    long r11_after = r11;
    CHECK_EQ(r11_after, 11);
    CHECK_EQ(rcx, 12);
    return number;
}

int main(void) {
    int status = IN_CHILD(legacy_call(EXIT, 33));
    skip_unless(killed_by(status) != SIGSEGV, "32-bit system calls");
    CHECK_EQ(status, W_EXITCODE(33, 0));
    for (int i = 0; i < 300; i++) CHECK_EQ(legacy_call(GETPID, 0), getpid());
    return ok();
}
