// Executing /proc/self/exe starts the program again, even after its file has been deleted.
// sees probes: /proc/self/exe is followed by its path
#include "check.h"

int main(int argc, char **argv) {
    if (argc == 1) {
        int copy = open("copy", O_WRONLY | O_CREAT, 0700);
        copy_file("/proc/self/exe", copy);
        CHECK(close(copy) == 0);
        exec_again("./copy");
    }
    if (argc == 2) {
        CHECK(unlink("copy") == 0);
        execl("/proc/self/exe", "chosen name", "once", "more", NULL);
        FAIL("exec failed (errno %d)\n", errno);
    }
    CHECK_EQ(strcmp(argv[0], "chosen name"), 0);
    return ok();
}
