// A thread that calls exec ends the others, busy or blocked, and takes over the process's id.
#include "check.h"

static char *program;
static volatile int spinning;

static void *spin(void *unused) {
    for (;;) spinning = 1;
    return NULL;
}

static void *replace_process(void *unused) {
    char id[16];
    while (!spinning) sched_yield();
    snprintf(id, sizeof id, "%d", getpid());
    execl(program, program, id, NULL);
    FAIL("exec failed\n");
}

int main(int argc, char **argv) {
    if (argc > 1) {
        CHECK_EQ(getpid(), atoi(argv[1]));
        CHECK_EQ(gettid(), getpid());
        return ok();
    }
    program = argv[0];
    start_thread(spin, NULL);
    join(start_thread(replace_process, NULL));
    FAIL("the main thread survived\n");
}
