// A file that takes the place of a closed stderr gets only what the program writes to it.
#include "check.h"

static void replace_stderr(void) {
    CHECK(close(2) == 0);
    CHECK_EQ(open("log", O_WRONLY | O_CREAT, 0600), 2);
    CHECK_EQ(write(2, "mine", 4), 4);
}

int main(void) {
    char text[64];
    CHECK_EQ(IN_CHILD(replace_stderr()), 0);
    CHECK_EQ(read_file("log", text, sizeof text), 4);
    CHECK_EQ(IN_CHILD(replace_stderr(); execl("/bin/true", "true", NULL); _exit(1)), 0);
    CHECK_EQ(read_file("log", text, sizeof text), 4);
    return ok();
}
