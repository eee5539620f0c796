// More calling contexts than a thread keeps at once, a deep stack, and a library that another
// replaces at the same address.
// build: -O1 -g -fno-inline -fno-optimize-sibling-calls
#include <dlfcn.h>

#ifdef ENTRY
int ENTRY(void) { return 1; }
#else
static volatile int sink;

#define LEVEL(name, below) \
    void name(void) {      \
        below##a();        \
        below##b();        \
    }
#define PAIR(name, below) LEVEL(name##a, below) LEVEL(name##b, below)

void l0a(void) { sink++; }
void l0b(void) { sink--; }
PAIR(l1, l0) PAIR(l2, l1) PAIR(l3, l2) PAIR(l4, l3) PAIR(l5, l4) PAIR(l6, l5) PAIR(l7, l6) PAIR(l8, l7)
PAIR(l9, l8) PAIR(l10, l9) PAIR(l11, l10) PAIR(l12, l11) PAIR(l13, l12) PAIR(l14, l13) PAIR(l15, l14)
PAIR(l16, l15) PAIR(l17, l16)

void deep(int depth) {
    if (depth) deep(depth - 1);
    else l17a();
    sink++;
}

int visit(const char *name) {
    char path[] = "./?.so";
    path[2] = *name;
    void *library = dlopen(path, RTLD_NOW);
    int (*entry)(void) = (int (*)(void))dlsym(library, name);
    return entry() - 1 + dlclose(library);
}

int main(void) {
    deep(1000);
    int failures = 0;
    for (volatile int round = 0; round < 5; round++) failures += visit(round % 2 ? "second" : "first");
    return failures;
}
#endif
