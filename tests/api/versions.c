// The tool makes `version` return the version of its own trace.
#include "api.h"

FUNCTION(version, "nop; ret");
FUNCTION(enter_one, "nop; ret");
FUNCTION(switch_if_five, "nop; ret");
FUNCTION(by_jump, "jmp *%rdi");
FUNCTION(translations, "nop; ret");

static volatile long in_handler = -1;

static void handle(int sig, siginfo_t *info, void *context) { in_handler = version(); }

static void check_version(long expected) {
    for (int round = 0; round < 300; round++) {
        CHECK_EQ(version(), expected);
        CHECK_EQ(call_code(version), expected);
        CHECK_EQ(by_jump(version), expected);
    }
    getppid();
    CHECK_EQ(version(), expected);
    in_handler = -1;
    raise(SIGUSR1);
    CHECK_EQ(in_handler, 0);
    CHECK_EQ(version(), expected);
}

int main(void) {
    CHECK_RETURNS(translations, 1);
    ask(version, 1L);
    CHECK_RETURNS(translations, 1);
    ask(translations, 1L);
    CHECK_RETURNS(translations, 2);
    ask(0L, 0L);
    CHECK_RETURNS(translations, 3);

    on_signal(SIGUSR1, handle, 0);
    check_version(0);
    enter_one();
    check_version(1);
    switch_if_five(4L);
    check_version(1);
    switch_if_five(5L);
    check_version(2);
    return ok();
}
