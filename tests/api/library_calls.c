// Prints the results of routines that the examples observe or change.
#include "api.h"

NOINLINE long twice(long value) { return 2 * value; }

int main(void) {
    void *volatile block = malloc(12345);
    printf("%p", block);
    free(block);
    for (long value = 1; value <= 3; value++) printf(" %ld", twice(value));
    return 0;
}
