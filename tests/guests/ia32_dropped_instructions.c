// The instructions and encodings that 64-bit code lacks, or reads differently.
// only: i386
// build: -O2 -pthread -no-pie -fno-pic
#include "ia32.h"

long cell = 0x01020304, limits[] = {-5, 5};

// A hash of AX and of the flags that the manual defines, for all of AL, CF and AF.
#define DECIMAL(text, defined)                                                          \
    ({                                                                                  \
        uint32_t hash = 0;                                                              \
        for (uint32_t input = 0; input < 2048; input++) {                               \
            uint32_t ax = (input & 0xff) | (input & 0x400 ? 0xff00 : 0x300);            \
            uint32_t flags = (input >> 8 & 1) | (input >> 5 & 0x10);                    \
            __asm__("push %1; popf;" text "; pushf; pop %1" : "+a"(ax), "+r"(flags));   \
            hash = hash * 31 + ax + ((flags & defined) << 16);                          \
        }                                                                               \
        hash;                                                                           \
    })

int main(void) {
    CHECK_EQ(DECIMAL("daa", 0xd5), 0x0fc0a400);
    CHECK_EQ(DECIMAL("das", 0xd5), 0xef55e400);
    CHECK_EQ(DECIMAL("aaa", 0x11), 0x00321400);
    CHECK_EQ(DECIMAL("aas", 0x11), 0xcd45f400);
    CHECK_EQ(DECIMAL("aam $7", 0xc4), 0x29e6ea10);
    CHECK_EQ(DECIMAL("aad", 0xc4), 0x3dd80400);

    CHECK_EAX("mov $-1, %%eax; stc; inc %%eax; adc $0, %%eax", 1);
    CHECK_EAX("mov $0x10000, %%eax; dec %%ax", 0x1ffff);
    CHECK_EAX("mov $1, %%eax; .byte 0x82, 0xc0, 2", 3);  // add $2, %al
    CHECK_EAX("xor %%eax, %%eax; stc; .byte 0xd6", 0xff);  // salc
    CHECK_EAX("mov $0x10, %%eax; mov $3, %%ecx; arpl %%cx, %%ax; setz %%ah", 0x113);
    CHECK_EAX("mov $0x10000, %%ecx; xor %%eax, %%eax; jcxz 1f; inc %%eax; 1:", 0);
    CHECK_EAX("mov $0x10003, %%ecx; xor %%eax, %%eax; 1: inc %%eax; addr16 loop 1b", 3);
    CHECK_EAX("mov $3, %%ecx; xor %%eax, %%eax; 1: inc %%eax; loop 1b; jecxz 2f; ud2; 2:", 3);
    CHECK_EAX("mov $0x1ffff, %%esi; lea 3(%%si), %%eax", 2);
    CHECK_EAX("xor %%eax, %%eax; mov cell + 1, %%ah; mov cell, %%al", 0x304);
    CHECK_EAX("push %%ebx; mov $cell, %%ebx; mov $2, %%eax; xlat; pop %%ebx", 2);
    CHECK_EAX("mov $-5, %%eax; bound %%eax, limits; into", -5);

    catch_faults();
    CHECK_FAULTS("mov $6, %%eax; bound %%eax, limits", SIGSEGV, 5);
    CHECK_FAULTS("mov $1f, %%ecx; mov $0x7f, %%al; inc %%al; into; 1:", SIGSEGV, 4);
    CHECK_EQ(fault.registers[REG_EIP], fault.registers[REG_ECX]);
    CHECK_FAULTS("mov $1f, %%ecx; 1: aam $0", SIGFPE, 0);
    CHECK_EQ(fault.info.si_addr, fault.registers[REG_ECX]);
    CHECK_FAULTS("mov %%cr0, %%eax", SIGSEGV, 13);
    return ok();
}
