// Loads and unloads a library twice, forks, spawns, and executes itself.
// build: -O2 -ldl -Wl,-rpath,$ORIGIN/lib
// library: plugin
#include "../guests/check.h"

#ifdef LIBRARY
static int value;
NOINLINE int answer(void) { return value; }
__attribute__((constructor)) static void start(void) { value = answer(); }
#else
#include <dlfcn.h>
#include <spawn.h>

int main(int argc, char **argv) {
    if (argc > 1) return argv[1][0] == 'e' ? ok() : 3;
    for (int round = 0; round < 2; round++) {
        void *library = dlopen("libplugin.so", RTLD_NOW);
        CHECK(library != NULL);
        CHECK_EQ(((int (*)(void))dlsym(library, "answer"))(), 2);
        dlclose(library);
    }
    pid_t child = fork();
    if (child == 0) exit(4);
    CHECK_EQ(wait_status(child), 4 << 8);
    CHECK_EQ(posix_spawn(&child, argv[0], NULL, NULL, (char *[]){argv[0], "spawned", NULL}, environ), 0);
    CHECK_EQ(wait_status(child), 3 << 8);
    CHECK(execl("/no/such/file", "", NULL) == -1 && errno == ENOENT);
    execl("/proc/self/exe", argv[0], "executed", NULL);
}
#endif
