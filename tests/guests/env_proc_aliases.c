// Every path to the kernel's exe link names the program, in a thread and in a child too.
// sees probes: stat does not follow /proc/self/exe to the program
#include "check.h"

static char *own;

static void check_link(int folder, const char *path) {
    char link[PAGE] = "";
    struct stat expected, found;
    CHECK(readlinkat(folder, path, link, sizeof link - 1) > 0);
    if (strcmp(link, own) != 0) FAIL("%s is %s\n", path, link);
    CHECK(stat(own, &expected) == 0 && fstatat(folder, path, &found, 0) == 0);
    CHECK_EQ(found.st_ino, expected.st_ino);
}

static void *check_links(void *unused) {
    char path[64];
    check_link(AT_FDCWD, "/proc/thread-self/exe");
    check_link(AT_FDCWD, "/proc//self/./exe");
    check_link(open("/proc/self", O_PATH), "exe");
    snprintf(path, sizeof path, "/proc/%d/exe", getpid());
    check_link(AT_FDCWD, path);
    snprintf(path, sizeof path, "/proc/self/task/%d/exe", gettid());
    check_link(AT_FDCWD, path);
    return NULL;
}

int main(int argc, char **argv) {
    CHECK((own = realpath(argv[0], NULL)) != NULL);
    check_links(NULL);
    join(start_thread(check_links, NULL));
    CHECK_EQ(IN_CHILD(check_links(NULL)), 0);
    return ok();
}
