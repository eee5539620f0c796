// A script's interpreter may be a script, and a script that names itself fails with ELOOP.
#include "check.h"
#include <sys/auxv.h>
#include <sys/prctl.h>

static void write_script(const char *path, const char *interpreter, const char *argument) {
    char line[PAGE];
    write_program(path, line, snprintf(line, sizeof line, "#!%s %s\n", interpreter, argument));
}

int main(int argc, char **argv) {
    if (argc == 1) {
        CHECK(symlink(argv[0], "interpreter") == 0);
        write_script("inner", "./interpreter", "first");
        write_script("outer", "./inner", "second");
        write_script("cycle", "./cycle", "");
        CHECK_FAILS(execl("./cycle", "cycle", NULL), ELOOP);
        exec_again("./outer");
    }
    const char *expected[] = {"./interpreter", "first", "./inner", "second", "./outer", "again"};
    char name[16];
    CHECK_EQ(argc, 6);
    for (int i = 0; i < 6; i++) CHECK_EQ(strcmp(argv[i], expected[i]), 0);
    CHECK_EQ(strcmp((char *)getauxval(AT_EXECFN), "./outer"), 0);
    CHECK(prctl(PR_GET_NAME, name) == 0 && strcmp(name, "outer") == 0);
    return ok();
}
