// The instructions that read and write the FS and GS bases agree with arch_prctl, with loads,
// and with what a new thread inherits.
// build: -O2 -pthread -mfsgsbase -fno-stack-protector
// only: x86-64
#include "check.h"
#include <asm/prctl.h>
#include <immintrin.h>
#include <sys/auxv.h>

static long words[] = {11, 22, 33};

static void *read_gs_base(void *unused) { return (void *)_readgsbase_u64(); }

int main(void) {
    skip_unless(getauxval(AT_HWCAP2) & 2, "FSGSBASE");
    CHECK_EQ(_readgsbase_u64(), 0);
    CHECK_EQ(_readfsbase_u64(), pthread_self());
    for (int i = 0; i < 300; i++) {
        long *base = words + i % 2, through_gs, through_fs, by_string, reported;
        long number = SYS_getpid;
        _writegsbase_u64((long)base);
        __asm__ volatile("mov %%gs:8, %0" : "=r"(through_gs));
        __asm__ volatile("xor %%esi, %%esi; lodsq %%gs:(%%rsi)" : "=a"(by_string) : : "rsi");
        CHECK(through_gs == base[1] && by_string == base[0]);
        CHECK(syscall(SYS_arch_prctl, ARCH_GET_GS, &reported) == 0 && reported == (long)base);

        __asm__ volatile("rdfsbase %%rdx; wrfsbase %2; syscall; mov %%fs:8, %0; wrfsbase %%rdx"
                         : "=r"(through_fs), "+a"(number) : "r"(base) : "rcx", "rdx", "r11");
        CHECK_EQ(through_fs, base[1]);
    }
    CHECK_EQ(join(start_thread(read_gs_base, NULL)), words + 1);
    return ok();
}
