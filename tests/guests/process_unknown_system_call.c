// An unknown system call fails with ENOSYS, and those that an engine emulates check their
// arguments as the kernel does.
// only: x86-64
#include "check.h"
#include <asm/prctl.h>

int main(void) {
    void *bad = map(PAGE, PROT_NONE);
    long action[4] = {};
    CHECK_FAILS(syscall(4000), ENOSYS);
    CHECK_FAILS(syscall(-5), ENOSYS);
    CHECK_FAILS(syscall(SYS_rt_sigaction, SIGUSR1, bad, NULL, 8), EFAULT);
    CHECK_FAILS(syscall(SYS_rt_sigaction, SIGUSR1, NULL, bad, 8), EFAULT);
    CHECK_FAILS(syscall(SYS_rt_sigaction, SIGUSR1, action, NULL, 7), EINVAL);
    CHECK_FAILS(syscall(SYS_rt_sigaction, SIGKILL, action, NULL, 8), EINVAL);
    CHECK_FAILS(syscall(SYS_rt_sigaction, 65, action, NULL, 8), EINVAL);
    CHECK_FAILS(syscall(SYS_rt_sigprocmask, SIG_BLOCK, bad, NULL, 8), EFAULT);
    CHECK_FAILS(syscall(SYS_rt_sigprocmask, 9, action, NULL, 8), EINVAL);
    CHECK_FAILS(syscall(SYS_rt_sigsuspend, bad, 8), EFAULT);
    CHECK_FAILS(syscall(SYS_sigaltstack, bad, NULL), EFAULT);
    CHECK_FAILS(syscall(SYS_sigaltstack, &(stack_t){action, 0, 1}, NULL), ENOMEM);
    CHECK_FAILS(syscall(SYS_arch_prctl, ARCH_GET_GS, bad), EFAULT);
    CHECK_FAILS(syscall(SYS_arch_prctl, ARCH_SET_GS, 1UL << 63), EPERM);
    CHECK_FAILS(syscall(SYS_readlink, "/proc/self/exe", bad, 10), EFAULT);
    CHECK_FAILS(syscall(SYS_readlink, bad, action, 10), EFAULT);
    CHECK_FAILS(syscall(SYS_openat, AT_FDCWD, bad, O_RDONLY), EFAULT);
    CHECK_FAILS(syscall(SYS_prlimit64, 0, 7, bad, NULL), EFAULT);
    return ok();
}
