// /proc/self/fd lists only the program's descriptors, and no other number is open.
// sees probes: Cotter's descriptors are listed
#include "check.h"
#include <dirent.h>

int main(void) {
    int seen = 0;
    DIR *folder = opendir("/proc/self/fd");
    CHECK(folder != NULL);
    for (struct dirent *entry; (entry = readdir(folder));) {
        if (entry->d_name[0] == '.') continue;
        if (atoi(entry->d_name) > 3) FAIL("descriptor %s is listed\n", entry->d_name);
        seen++;
    }
    CHECK_EQ(seen, 4);
    long limit = sysconf(_SC_OPEN_MAX);
    for (long file = 4; file < limit; file++) {
        if (file == 5000 && limit > 10000) file = limit - 5000;
        CHECK_FAILS(fcntl(file, F_GETFD), EBADF);
        CHECK_FAILS(close(file), EBADF);
    }
    return ok();
}
