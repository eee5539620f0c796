// Causes each event, one at a time.
// library: plug
#ifdef LIBRARY
int plugged(void) { return 1; }
#else
#include "api.h"
#include <dlfcn.h>

static void handle(int sig, siginfo_t *info, void *context) {}
static void *nothing(void *argument) { return argument; }

int main(int count, char **words) {
    if (count > 1) return raise(SIGTERM);
    void *library = dlopen("$ORIGIN/lib/libplug.so", RTLD_NOW);
    CHECK(library && dlclose(library) == 0);
    join(start_thread(nothing, NULL));

    CHECK_EQ(syscall(SYS_getsid, 1234), 77);
    CHECK_EQ(syscall(SYS_getpgid, -5), getpgrp() + 1);

    on_signal(SIGUSR1, handle, 0);
    raise(SIGUSR1);
    raise(SIGUSR2);
    signal(SIGHUP, SIG_IGN);
    raise(SIGHUP);
    change_mask(SIG_BLOCK, SIGQUIT);
    raise(SIGQUIT);

    uint8_t *code = map(PAGE, RWX);
    for (int value = 1; value <= 2; value++) {
        emit_return(code, value);
        CHECK_EQ(call_code(code), value);
    }

    CHECK_EQ(IN_CHILD(_exit(3)), 3 << 8);
    pid_t child = vfork();
    if (child == 0) _exit(4);
    CHECK_EQ(wait_status(child), 4 << 8);
    CHECK_FAILS(execl("/no/such/file", "x", (char *)NULL), ENOENT);
    ok();
    exec_again(words[0]);
}
#endif
