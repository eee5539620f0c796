// Pin's allocator hands a starting tool fresh pages, and some tools count on their zeros. Cotter's
// heap has been used by then, so the tool's own calls of `malloc` come here.
#include <stddef.h>

void *calloc(size_t count, size_t size);

__attribute__((weak, visibility("hidden"))) void *malloc(size_t size) { return calloc(1, size); }
