// The dynamic loader can be executed itself, with the program as its argument.
// only: x86-64
#include "check.h"

int main(int argc, char **argv) {
    const char *loader = "/lib64/ld-linux-x86-64.so.2";
    if (argc > 1) return ok();
    execl(loader, loader, argv[0], "again", NULL);
    FAIL("cannot execute the loader\n");
}
