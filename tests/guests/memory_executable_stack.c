// A program that asks for an executable stack can run code there, as the trampolines of
// nested functions do: in any thread, and in pages that the stack has only just grown into.
// build: -O2 -pthread -Wl,-z,execstack,--no-warn-execstack
#include "check.h"

static NOINLINE void descend(int depth) {
    uint8_t frame[2 * PAGE];
    emit_return(frame, depth);
    CHECK_EQ(call_code(frame), depth);
    if (depth > 0) descend(depth - 1);
    emit_return(frame, -depth);
    CHECK_EQ(call_code(frame), -depth);
}

static void *use_stack(void *unused) {
    descend(100);
    descend(99);
    return NULL;
}

int main(void) {
    use_stack(NULL);
    join(start_thread(use_stack, NULL));
    return ok();
}
