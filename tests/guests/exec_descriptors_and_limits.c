// exec closes exactly the close-on-exec descriptors, leaves closed ones closed, and keeps limits.
// sees probes: limits bind the tool too
#include "check.h"
#include <sys/resource.h>

static const int resources[] = {RLIMIT_NOFILE, RLIMIT_STACK, RLIMIT_DATA, RLIMIT_AS};
static const struct rlimit limits[] = {
    {20, 200}, {1 << 20, 2 << 20}, {64 << 20, 128 << 20}, {512 << 20, 1 << 30}};

int main(int argc, char **argv) {
    if (argc == 1) {
        CHECK(dup3(1, 3, O_CLOEXEC) == 3 && dup2(1, 4) == 4 && close(0) == 0);
        for (int i = 0; i < 4; i++) CHECK(setrlimit(resources[i], &limits[i]) == 0);
        exec_again(argv[0]);
    }
    CHECK_EQ(dup(1), 0);
    CHECK_EQ(dup(1), 3);
    CHECK_EQ(dup(1), 5);
    for (int i = 0; i < 4; i++) {
        struct rlimit limit;
        CHECK(getrlimit(resources[i], &limit) == 0);
        CHECK_EQ(limit.rlim_cur, limits[i].rlim_cur);
        CHECK_EQ(limit.rlim_max, limits[i].rlim_max);
    }
    return ok();
}
