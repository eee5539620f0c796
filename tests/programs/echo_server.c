// Echoes on a loopback port until its input ends. Any call that fails ends it.
// build: -O2 -pthread -static
#include "../guests/check.h"
#include <netinet/in.h>

static void *echo(void *socket) {
    char bytes[64];
    for (ssize_t size; (size = read((long)socket, bytes, sizeof bytes)) != 0;)
        CHECK(size > 0 && write((long)socket, bytes, size) == size);
    close((long)socket);
    return NULL;
}

static void *serve(void *listener) {
    for (long client; (client = accept((long)listener, NULL, NULL)) >= 0;)
        pthread_detach(start_thread(echo, (void *)client));
    FAIL("accept has failed with %d\n", errno);
}

int main(void) {
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    socklen_t size = sizeof address;
    long listener = socket(AF_INET, SOCK_STREAM, 0);
    char byte;
    alarm(120);
    CHECK(bind(listener, (struct sockaddr *)&address, size) == 0 && listen(listener, 16) == 0);
    CHECK(getsockname(listener, (struct sockaddr *)&address, &size) == 0);
    start_thread(serve, (void *)listener);
    dprintf(1, "ready %d\n", ntohs(address.sin_port));
    CHECK_EQ(read(0, &byte, 1), 0);
    return ok();
}
