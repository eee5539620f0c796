// Sends the tool's own allocations and thread-local objects, and not its libraries', through Cotter.
#include <stddef.h>

#define OWN __attribute__((weak, visibility("hidden")))

void *cotter_allocate(size_t size);
void *cotter_reallocate(void *block, size_t size);
int cotter_allocate_aligned(void **block, size_t alignment, size_t size);
int cotter_at_thread_exit(void (*destructor)(void *), void *object, void *library);

OWN void *malloc(size_t size) { return cotter_allocate(size); }

OWN void *realloc(void *block, size_t size) { return cotter_reallocate(block, size); }

OWN int posix_memalign(void **block, size_t alignment, size_t size) {
    return cotter_allocate_aligned(block, alignment, size);
}

OWN int __cxa_thread_atexit(void (*destructor)(void *), void *object, void *library) {
    return cotter_at_thread_exit(destructor, object, library);
}
