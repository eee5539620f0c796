// The system calls that only i386 has, and those whose structures are narrower there.
// only: i386
// build: -O2 -pthread -no-pie -fno-pic
#include "ia32.h"
#include <sys/auxv.h>
#include <sys/resource.h>
#include <sys/shm.h>

enum { IPC_SHMAT = 21, IPC_SHMDT = 22 };
static volatile int handled;

static void handle(int sig) { handled++; }

static void signals(void) {
    uint32_t bit = 1 << (SIGUSR1 - 1), old, action[] = {(uintptr_t)handle, bit << 1, SA_RESTART, 0}, seen[4];
    CHECK_EQ(syscall(SYS_signal, SIGUSR1, handle), SIG_DFL);
    raise(SIGUSR1);
    CHECK(handled == 1 && action_of(SIGUSR1).sa_handler == SIG_DFL);
    CHECK(syscall(SYS_sigaction, SIGUSR1, action, NULL) == 0);
    CHECK(syscall(SYS_sigaction, SIGUSR1, NULL, seen) == 0 && !memcmp(seen, action, sizeof seen));

    change_mask(SIG_BLOCK, SIGRTMIN);
    CHECK(syscall(SYS_sigprocmask, SIG_SETMASK, &bit, &old) == 0 && old == 0);
    CHECK(is_blocked(SIGUSR1) && is_blocked(SIGRTMIN));
    raise(SIGUSR1);
    CHECK_FAILS(syscall(SYS_sigsuspend, 0, 0, 0), EINTR);
    CHECK(handled == 2 && is_blocked(SIGUSR1) && is_blocked(SIGRTMIN));
}

static void memory(void) {
    uint32_t arguments[] = {0, PAGE, RWX, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0};
    uint8_t *code = (uint8_t *)syscall(SYS_mmap, arguments);
    emit_return(code, 1);
    CHECK_RETURNS(code, 1);
    arguments[5] = 1;
    CHECK_FAILS(syscall(SYS_mmap, arguments), EINVAL);

    int id = shmget(IPC_PRIVATE, PAGE, 0700);
    CHECK(syscall(SYS_ipc, IPC_SHMAT, id, SHM_EXEC, &code, NULL) == 0);
    CHECK(shmctl(id, IPC_RMID, NULL) == 0);
    emit_return(code, 2);
    CHECK_RETURNS(code, 2);
    CHECK(syscall(SYS_ipc, IPC_SHMDT, 0, 0, 0, code) == 0);
    CHECK_EQ(killed_by(IN_CHILD(call_code(code))), SIGSEGV);

    // Nothing of an engine's may cut up the address space.
    CHECK(munmap(map(3u << 30, PROT_NONE), 3u << 30) == 0);
}

int main(int argc, char **argv) {
    CHECK_EQ(strcmp((char *)getauxval(AT_PLATFORM), "i686"), 0);
    signals();
    memory();

    uint32_t limit[2] = {0x90000000, -1};
    CHECK(syscall(SYS_setrlimit, RLIMIT_DATA, limit) == 0);
    CHECK(syscall(SYS_getrlimit, RLIMIT_DATA, limit) == 0 && limit[0] == INT32_MAX && limit[1] == INT32_MAX);
    CHECK(syscall(SYS_ugetrlimit, RLIMIT_DATA, limit) == 0 && limit[0] == 0x90000000 && limit[1] == UINT32_MAX);

    struct stat64 by_link, by_name;
    CHECK(syscall(SYS_stat64, "/proc/self/exe", &by_link) == 0 && stat64(argv[0], &by_name) == 0);
    CHECK_EQ(by_link.st_size, by_name.st_size);
    return ok();
}
