// Built for both widths. The tool looks at `sum`, wraps the `wrapped_` functions and edits `load`.
#include "../guests/check.h"

struct triple {
    long parts[3];
};
long original = 1, substitute = 2;

NOINLINE long sum(long a, long b, long c, long d, long e, long f, long g) {
    return a + b + c + d + e + f + g;
}
// A 32-bit function pops the address for such a result.
NOINLINE struct triple wrapped_triple(long from) { return (struct triple){{from, from + 1, from + 2}}; }
NOINLINE double wrapped_scale(double x, int by) { return x * by; }
NOINLINE long long wrapped_wide(long long x) { return x + 1; }
NOINLINE long replaced(long x) { return 0; }
NOINLINE long load(const long *from) { return *from; }
NOINLINE long overwritten(void) { return 0; }

int main(void) {
    CHECK_EQ(sum(1, 2, 3, 4, 5, 6, 7), 28);
    for (long i = 0; i < 10; i++) {
        CHECK_EQ(wrapped_triple(i).parts[2], i + 2);
        CHECK(wrapped_scale(1.5, 3) == 4.5);
        CHECK(wrapped_wide(1LL << 40) == (1LL << 40) + 1);
        CHECK_EQ(replaced(i), 7 * i);
        CHECK_EQ(load(&original), substitute);
        CHECK_EQ(*(long *)overwritten(), original);
    }
    return ok();
}
