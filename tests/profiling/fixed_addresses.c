// Calls, fields, and strings at any alignment. `work` touches the same addresses in each run.
// build: -O2 -static -fno-stack-protector -fno-builtin
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>

static struct item {
    int key;
    char name[23];
    long sum;
} items[150];

static char stack[1 << 16], text[5000];

static int by_name(const void *left, const void *right) {
    struct item *a = (struct item *)left;
    const struct item *b = right;
    a->sum += a->key + b->sum;
    return memcmp(a->name, b->name, 1 + a->key % 22);
}

void work(void) {
    unsigned seed = 1;
    for (int index = 0; index < 150; index++) {
        items[index].key = rand_r(&seed);
        memset(items[index].name, 'a' + rand_r(&seed) % 26, index % 23);
    }
    for (int start = 0; start < 150; start += 15) qsort(items + start, 15, sizeof *items, by_name);
    memset(text + 1, 'x', sizeof text - 2);
    for (int length = 0; length < 200; length += 7) memcpy(text + 13 * length, text + 4700, length);
}

int main(void) {
    static ucontext_t outer, inner;
    getcontext(&inner);
    inner.uc_stack = (stack_t){.ss_sp = stack, .ss_size = sizeof stack};
    inner.uc_link = &outer;
    makecontext(&inner, work, 0);
    return swapcontext(&outer, &inner);
}
