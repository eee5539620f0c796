// execveat runs a program named by a folder and a name, by a descriptor that closes on exec, or
// by a memory file with no name at all.
#include "check.h"
#include <libgen.h>

int main(int argc, char **argv) {
    if (argc > 1) return 42;
    char *words[] = {"name", "again", NULL};
    int success = W_EXITCODE(42, 0);
    int folder = open(dirname(strdupa(argv[0])), O_PATH | O_DIRECTORY);
    char *name = basename(strdupa(argv[0]));
    CHECK_EQ(IN_CHILD(syscall(SYS_execveat, folder, name, words, environ, 0)), success);
    CHECK_EQ(IN_CHILD(fexecve(open(argv[0], O_RDONLY | O_CLOEXEC), words, environ)), success);
    CHECK_EQ(IN_CHILD(fexecve(open(argv[0], O_PATH), words, environ)), success);

    int memory = memfd_create("program", MFD_CLOEXEC);
    copy_file(argv[0], memory);
    CHECK_EQ(IN_CHILD(fexecve(memory, words, environ)), success);

    CHECK(symlink(argv[0], "link") == 0);
    CHECK_FAILS(syscall(SYS_execveat, AT_FDCWD, "link", words, NULL, AT_SYMLINK_NOFOLLOW), ELOOP);
    CHECK_FAILS(syscall(SYS_execveat, 99, "", words, environ, AT_EMPTY_PATH), EBADF);
    CHECK_FAILS(syscall(SYS_execveat, folder, "", words, environ, 0), ENOENT);
    return ok();
}
