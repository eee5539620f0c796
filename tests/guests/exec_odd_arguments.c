// exec passes on what it is given, however odd: empty words, words like options, many words, and
// variables that repeat or have no "=".
#include "check.h"

enum { WORDS = 5000 };
static char *variables[] = {"B=1", "no equals sign", "", "B=2", "=\xff", "A=", NULL};
static char *words[WORDS + 1] = {"", "--", "--help", "\xff\xfe"};

int main(int argc, char **argv) {
    for (int i = 4; i < WORDS; i++) words[i] = "filler";
    if (argc == 1) CHECK(execve(argv[0], words, variables) == 0);
    CHECK_EQ(argc, WORDS);
    for (int i = 0; i < WORDS; i++) CHECK_EQ(strcmp(argv[i], words[i]), 0);
    for (int i = 0; i < 6; i++) CHECK(environ[i] && strcmp(environ[i], variables[i]) == 0);
    CHECK_EQ(environ[6], NULL);
    return ok();
}
