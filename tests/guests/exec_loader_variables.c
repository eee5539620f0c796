// The loader's variables reach a new program unchanged, and act on it once and on nothing else.
// library: preloaded
#ifdef LIBRARY
#include <unistd.h>
__attribute__((constructor)) static void announce(void) {
    if (write(9, "x", 1) != 1) _exit(1);
}
int preloaded(void) { return 31; }
#else
#include "check.h"
#include <dlfcn.h>
#include <libgen.h>

int main(int argc, char **argv) {
    char path[PAGE], *words[] = {argv[0], "again", NULL};
    snprintf(path, sizeof path, "LD_LIBRARY_PATH=%s/lib", dirname(strdupa(argv[0])));
    char *variables[] = {"LD_PRELOAD=libpreloaded.so", path, "LD_BIND_NOW=1",
                         "GLIBC_TUNABLES=glibc.malloc.perturb=7", NULL};
    if (argc == 1) {
        CHECK_EQ(dup2(memfd_create("announcements", 0), 9), 9);
        CHECK(execve(argv[0], words, variables) == 0);
    }
    for (int i = 0; i < 4; i++) CHECK(environ[i] && strcmp(environ[i], variables[i]) == 0);
    CHECK_EQ(environ[4], NULL);
    CHECK_EQ(call_code(dlsym(RTLD_DEFAULT, "preloaded")), 31);
    CHECK_EQ(lseek(9, 0, SEEK_CUR), 1);
    return ok();
}
#endif
