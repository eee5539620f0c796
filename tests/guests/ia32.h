// Shared by the programs that exist only in 32 bits.
#pragma once
#include "check.h"
#include <asm/ldt.h>
#include <setjmp.h>

enum { CARRY = 1, ZERO = 1 << 6, TRAP = 1 << 8, OVERFLOW = 1 << 11 };

// Runs assembly often enough for it to become hot, and checks what it leaves in EAX.
#define CHECK_EAX(text, expected)                                                           \
    for (int round_ = 0; round_ < 300; round_++) {                                          \
        long eax_;                                                                          \
        __asm__ volatile(text : "=a"(eax_) : : "ecx", "edx", "esi", "edi", "cc", "memory"); \
        CHECK_EQ(eax_, expected);                                                           \
    }

// The latest fault, once `catch_faults` has been called.
static struct {
    sigjmp_buf escape;
    siginfo_t info;
    gregset_t registers;
} fault;

static inline void note_fault(int sig, siginfo_t *info, void *context) {
    fault.info = *info;
    memcpy(fault.registers, REGS(context), sizeof fault.registers);
    siglongjmp(fault.escape, 1);
}

static inline void catch_faults(void) {
    use_alternate_stack(0);
    const int signals[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL};
    for (int i = 0; i < 4; i++) on_signal(signals[i], note_fault, SA_ONSTACK);
}

#define CHECK_FAULTS(text, sig, trap)                                            \
    do {                                                                         \
        if (!sigsetjmp(fault.escape, 1)) {                                       \
            __asm__ volatile(text : : : "eax", "ecx", "edx", "cc", "memory");    \
            FAIL("no fault\n");                                                  \
        }                                                                        \
        CHECK_EQ(fault.info.si_signo, sig);                                      \
        CHECK_EQ(fault.registers[REG_TRAPNO], trap);                             \
    } while (0)

// A 32-bit data segment of 4 GiB.
static inline struct user_desc segment_at(int entry, const void *base) {
    return (struct user_desc){.entry_number = entry, .base_addr = (uintptr_t)base, .limit = 0xfffff,
                              .seg_32bit = 1, .limit_in_pages = 1, .useable = 1};
}
