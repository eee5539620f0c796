// The highest descriptors are the program's to use, before and after it raises its limit.
#include "check.h"
#include <sys/resource.h>

static void use_descriptors_below(long limit) {
    int channel[2];
    char byte;
    CHECK(pipe(channel) == 0);
    for (long file = limit - 100; file < limit; file++) CHECK_EQ(dup2(channel[1], file), file);
    CHECK_FAILS(dup2(channel[1], limit), EBADF);
    CHECK_EQ(IN_CHILD(CHECK_EQ(write(limit - 1, "x", 1), 1)), 0);
    for (long file = limit - 100; file < limit; file++) CHECK(close(file) == 0);
    CHECK_EQ(fcntl(channel[1], F_DUPFD, limit - 1), limit - 1);
    CHECK(close(limit - 1) == 0 && close(channel[1]) == 0);
    CHECK_EQ(read(channel[0], &byte, 1), 1);
    CHECK_EQ(read(channel[0], &byte, 1), 0);
}

int main(void) {
    struct rlimit limit;
    CHECK(getrlimit(RLIMIT_NOFILE, &limit) == 0);
    rlim_t most = limit.rlim_max < 1 << 20 ? limit.rlim_max : 1 << 20;
    const rlim_t steps[] = {limit.rlim_cur < most ? limit.rlim_cur : most, 256, 1024, most};
    for (int i = 0; i < 4; i++) {
        limit.rlim_cur = steps[i];
        CHECK(setrlimit(RLIMIT_NOFILE, &limit) == 0);
        use_descriptors_below(steps[i]);
    }
    return ok();
}
