// An exec that cannot succeed returns the kernel's error, and the caller goes on.
#include "check.h"

static long try_exec(const void *path, const void *words, const void *variables) {
    return syscall(SYS_execve, path, words, variables);
}

int main(int argc, char **argv) {
    CHECK_EQ(argc, 1);
    char *bad = (char *)map(PAGE, PROT_NONE), *huge = memset(map(64 * PAGE, RW), 'x', 63 * PAGE);
    char *good[] = {"name", "again", NULL}, *with_bad[] = {"name", bad, NULL};
    char *with_huge[] = {"name", huge, NULL};
    CHECK_FAILS(try_exec(bad, good, environ), EFAULT);
    CHECK_FAILS(try_exec(argv[0], bad, environ), EFAULT);
    CHECK_FAILS(try_exec(argv[0], with_bad, environ), EFAULT);
    CHECK_FAILS(try_exec(argv[0], good, with_bad), EFAULT);
    CHECK_FAILS(try_exec(argv[0], with_huge, environ), E2BIG);
    CHECK_FAILS(try_exec(huge, good, environ), ENAMETOOLONG);
    CHECK_FAILS(try_exec("missing", good, environ), ENOENT);
    CHECK_FAILS(try_exec(".", good, environ), EACCES);

    int copy = open("copy", O_WRONLY | O_CREAT, 0700);
    copy_file(argv[0], copy);
    CHECK_FAILS(try_exec("copy", good, environ), ETXTBSY);
    CHECK(ftruncate(copy, 40) == 0 && close(copy) == 0);
    CHECK_FAILS(try_exec("copy", good, environ), ENOEXEC);
    CHECK_FAILS(try_exec("copy/below", good, environ), ENOTDIR);
    CHECK(chmod("copy", 0600) == 0);
    CHECK_FAILS(try_exec("copy", good, environ), EACCES);
    return ok();
}
