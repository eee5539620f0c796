// Has the command in its arguments attach to it and detach: `attached WHAT [COMMAND...]`. It prints on
// stderr the seconds of its longest `pause` meanwhile, or of a fixed loop `afterwards`.
#include <pthread.h>
#include <spawn.h>
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum { THREADS = 10 };

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec * 1e-9;
}

static void *doze(void *unused) {
    for (;;) usleep(1000);
    return NULL;
}

static __attribute__((noipa)) unsigned long step(unsigned long n) { return n * 5 + 1; }

int main(int count, char **words) {
    char own[16], *command[] = {"sleep", "0.2", NULL, NULL, NULL, NULL, NULL};
    pthread_t thread;
    pid_t child;
    int status;
    snprintf(own, sizeof own, "%d", getpid());
    if (count > 3)
        memcpy(command, (char *[]){words[2], words[3], "--pid", own, "--duration", "0.2s"}, 6 * sizeof(char *));
    for (int started = 1; started < THREADS; started++) pthread_create(&thread, NULL, doze, NULL);
    if (posix_spawnp(&child, command[0], NULL, NULL, command, NULL) != 0) return 1;

    double longest = 0;
    for (double last = now(); waitpid(child, &status, WNOHANG) == 0; usleep(100)) {
        double gap = now() - last;
        longest = gap > longest ? gap : longest;
        last += gap;
    }
    double start = now();
    for (unsigned long round = 0, value = 0; round < 200000000; round++) value = step(value);
    fprintf(stderr, "%f\n", strcmp(words[1], "pause") == 0 ? longest : now() - start);
    return status != 0;
}
