/* The calls of Pin's own runtime that tools use, on the system's C library. */
#pragma once

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/utsname.h>
#include <time.h>

#include "types.h"

#define sprintf_s snprintf
#define snprintf_s snprintf
static inline size_t strnlen_s(const char* text, size_t most) {
    return text ? strnlen(text, most) : 0;
}

enum { OS_RETURN_CODE_NO_ERROR, OS_RETURN_CODE_QUERY_FAILED };
typedef struct { int generic_err, os_specific_err; } OS_RETURN_CODE;
#define OS_RETURN_CODE_IS_SUCCESS(code) ((code).generic_err == OS_RETURN_CODE_NO_ERROR)

enum {
    OS_PAGE_PROTECTION_TYPE_NOACCESS = PROT_NONE,
    OS_PAGE_PROTECTION_TYPE_READ = PROT_READ,
    OS_PAGE_PROTECTION_TYPE_WRITE = PROT_WRITE,
    OS_PAGE_PROTECTION_TYPE_EXECUTE = PROT_EXEC
};
enum {
    OS_MEMORY_FLAGS_PRIVATE = MAP_PRIVATE,
    OS_MEMORY_FLAGS_SHARED = MAP_SHARED,
    OS_MEMORY_FLAGS_FIXED = MAP_FIXED
};

static inline OS_RETURN_CODE cotter_outcome(bool succeeded) {
    OS_RETURN_CODE code = {!succeeded, succeeded ? 0 : errno};
    return code;
}
static inline OS_RETURN_CODE OS_AllocateMemory(NATIVE_PID pid, UINT protection, USIZE size,
                                               UINT flags, VOID** base) {
    VOID* start = mmap(*base, size, protection, flags | MAP_ANONYMOUS, -1, 0);
    (void)pid;
    if (start != MAP_FAILED) *base = start;
    return cotter_outcome(start != MAP_FAILED);
}
static inline OS_RETURN_CODE OS_ProtectMemory(NATIVE_PID pid, VOID* base, USIZE size, UINT access) {
    return (void)pid, cotter_outcome(mprotect(base, size, access) == 0);
}
static inline OS_RETURN_CODE OS_FreeMemory(NATIVE_PID pid, VOID* base, USIZE size) {
    return (void)pid, cotter_outcome(munmap(base, size) == 0);
}
static inline OS_RETURN_CODE OS_Sleep(INT milliseconds) {
    struct timespec span = {milliseconds / 1000, milliseconds % 1000 * 1000000L};
    return cotter_outcome(nanosleep(&span, NULL) == 0);
}
static inline OS_RETURN_CODE OS_GetKernelRelease(CHAR* text, INT room) {
    struct utsname system;
    return cotter_outcome(uname(&system) == 0 && snprintf(text, room, "%s", system.release) < room);
}
