// Filters pass to new threads, children and new programs, and TSYNC adds one to running threads.
#include "seccomp.h"

static pthread_barrier_t filtered;

static void *check_filtered(void *wait) {
    if (wait) pthread_barrier_wait(&filtered);
    CHECK_FAILS(syscall(SYS_getppid), EDOM);
    CHECK_EQ(prctl(PR_GET_SECCOMP), SECCOMP_MODE_FILTER);
    return NULL;
}

int main(int argc, char **argv) {
    if (argc > 1) return check_filtered(NULL), ok();
    pthread_barrier_init(&filtered, NULL, 2);
    pthread_t earlier = start_thread(check_filtered, &filtered);
    filter_call(SYS_getppid, SECCOMP_RET_ERRNO | EDOM, SECCOMP_FILTER_FLAG_TSYNC);
    pthread_barrier_wait(&filtered);
    join(earlier);
    join(start_thread(check_filtered, NULL));
    CHECK_EQ(IN_CHILD(check_filtered(NULL)), 0);
    exec_again(argv[0]);
}
