// Shared by the rseq programs.
#pragma once
#include "check.h"
#include <sys/rseq.h>

// The assembly for a `struct rseq_cs` called `name`, from the labels of its section.
#define CRITICAL_SECTION(name, start, end, abort) \
    ".data; .balign 32\n" name ": .quad 0\n" FIELD(start) FIELD(end " - " start) FIELD(abort)
#define FIELD(value) ".dc.a " value "; .balign 8, 0\n"

// The area that the C library has registered for this thread.
static inline struct rseq *rseq_area(void) {
    skip_unless(__rseq_size > 0, "rseq");
    return (struct rseq *)((char *)__builtin_thread_pointer() + __rseq_offset);
}
