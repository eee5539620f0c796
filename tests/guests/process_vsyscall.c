// The legacy vsyscall page can be called, though it may not be readable.
// only: x86-64
#include "check.h"

int main(void) {
    static char maps[1 << 20];
    read_file("/proc/self/maps", maps, sizeof maps);
    skip_unless(strstr(maps, "[vsyscall]") != NULL, "the vsyscall page");
    long (*legacy_time)(long *) = (long (*)(long *))0xffffffffff600400;
    for (int i = 0; i < 300; i++) {
        long stored = 0, before = time(NULL), now = legacy_time(&stored);
        CHECK_EQ(stored, now);
        CHECK(now >= before && now < before + 20);
    }
    return ok();
}
