// RLIMIT_DATA bounds the program's own break and private mappings, and leaves it room below that.
// sees probes: limits bind the tool too
#include "check.h"
#include <sys/resource.h>

enum { MIB = 1 << 20 };

int main(void) {
    CHECK(setrlimit(RLIMIT_DATA, &(struct rlimit){32 * MIB, 32 * MIB}) == 0);
    CHECK_FAILS(sbrk(64 * MIB), ENOMEM);
    CHECK_FAILS(mmap(NULL, 64 * MIB, RW, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), ENOMEM);
    CHECK(sbrk(8 * MIB) != (void *)-1);
    uint8_t *code = map(16 * MIB, RWX);
    emit_return(code, 3);
    CHECK_RETURNS(code, 3);
    return ok();
}
