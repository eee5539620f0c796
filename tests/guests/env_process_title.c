// Overwriting argv changes /proc/self/cmdline, and /proc/self/environ holds the program's own
// variables.
#include "check.h"

int main(int argc, char **argv) {
    static char text[1 << 18];
    size_t size = read_file("/proc/self/environ", text, sizeof text), offset = 0;
    for (char **variable = environ; *variable; offset += strlen(*variable++) + 1)
        CHECK_EQ(strcmp(text + offset, *variable), 0);
    CHECK_EQ(size, offset);

    memset(argv[0], '#', strlen(argv[0]));
    read_file("/proc/self/cmdline", text, sizeof text);
    CHECK_EQ(strcmp(text, argv[0]), 0);
    return ok();
}
