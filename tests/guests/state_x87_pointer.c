// fnstenv and fxsave give the program's own address for the last x87 instruction.
// only: x86-64
#include "check.h"

// fxsave need only store the pointer while an exception is pending, so the second makes one.
ASSEMBLY(R"(
by_fnstenv: fldz
            fnstenv (%rdi)
            fninit
            ret
by_fxsave:  movw $0x37b, (%rdi)
            fldcw (%rdi)
            fldz
            fld1
dividing:   fdiv %st(1), %st
            fxsave64 (%rdi)
            fninit
            ret
)");
void by_fnstenv(void *area), by_fxsave(void *area);
extern char dividing[];

int main(void) {
    _Alignas(16) union { uint32_t narrow[128]; uint64_t wide[64]; } area;
    // A context switch between the two instructions may clear the pointer, on some CPUs.
    int exact = 0;
    for (int i = 0; i < 300; i++) {
        by_fnstenv(&area);
        exact += area.narrow[3] == (uint32_t)(uintptr_t)by_fnstenv;
        by_fxsave(&area);
        CHECK_EQ(area.wide[1], dividing);
    }
    CHECK(exact > 250);
    return ok();
}
