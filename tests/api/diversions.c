// The tool mends a fault, leaves a routine early, skips a system call, and follows one exec of two.
#include "api.h"

FUNCTION(mended, "mov (%rdi), %rax; ret");
FUNCTION(abandoned, "mov %rdi, %rax; ret");
FUNCTION(bypassed, "mov $111, %eax; syscall; ret");

static int ends[2];

static void feed(int sig, siginfo_t *info, void *context) { CHECK(write(ends[1], "x", 1) == 1); }

int main(int count, char **words) {
    CHECK_EQ(abandoned(1L), 2);
    if (count > 1) return execl("/bin/echo", "echo", "ok", (char *)NULL);
    CHECK_EQ(mended(8L), 55);
    CHECK_EQ(bypassed(), 111);

    // The tool starts the signals, so that none can come before the read.
    char byte;
    CHECK(pipe(ends) == 0);
    on_signal(SIGUSR1, feed, SA_RESTART);
    CHECK_EQ(read(ends[0], &byte, 1), 1);
    exec_again(words[0]);
}
