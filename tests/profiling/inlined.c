// Lines that run late, never, or only as the call of an inlined function.
// build: -O2 -g
static volatile int sink, is_odd;

static inline __attribute__((always_inline)) int bump(int amount) {
    sink += amount; // runs
    return is_odd;
}

int main(void) {
    for (int round = 0; round < 1000; round++) {
        if (bump(round)) sink = 7; // runs
        if (sink == 999 * 500) {
            is_odd = 0; // runs
        }
        if (sink < 0) {
            is_odd = 3; // never
        }
    }
    return 0;
}
