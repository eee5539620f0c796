/* The calls of Pin's own runtime that tools use, on the system's C library. */
#pragma once

#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/utsname.h>
#include <time.h>
#include <unistd.h>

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
typedef struct {
    VOID* BaseAddress;
    USIZE MapSize;
    UINT Protection, Shared, Type;
} OS_MEMORY_AT_ADDR_INFORMATION;

enum {
    OS_FILE_OPEN_TYPE_READ = 1,
    OS_FILE_OPEN_TYPE_WRITE = 2,
    OS_FILE_OPEN_TYPE_APPEND = 8,
    OS_FILE_OPEN_TYPE_TRUNCATE = 16,
    OS_FILE_OPEN_TYPE_CREATE = 32,
    OS_FILE_OPEN_TYPE_CREATE_EXCL = 64,
    OS_FILE_OPEN_TYPE_CLOSE_ON_EXEC = 256
};
typedef UINT OS_FILE_PERMISSION_TYPE, OS_PAGE_PROTECTION_TYPE;
#define COTTER_PERMISSIONS(suffix, unit) \
    OS_FILE_PERMISSION_TYPE_EXECUTE##suffix = unit, OS_FILE_PERMISSION_TYPE_WRITE##suffix = 2 * unit, \
    OS_FILE_PERMISSION_TYPE_READ##suffix = 4 * unit, OS_FILE_PERMISSION_TYPE_ALL##suffix = 7 * unit
enum {
    COTTER_PERMISSIONS(_OTHERS, 1),
    COTTER_PERMISSIONS(_GROUP, 010),
    COTTER_PERMISSIONS(_USER, 0100)
};
enum { OS_FILE_SEEK_SET = SEEK_SET, OS_FILE_SEEK_CUR = SEEK_CUR, OS_FILE_SEEK_END = SEEK_END };

#ifdef __cplusplus
extern "C" {
#endif
bool cotter_query_memory(VOID* address, OS_MEMORY_AT_ADDR_INFORMATION*);
#ifdef __cplusplus
}
#endif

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
static inline OS_RETURN_CODE OS_GetOSVersion(CHAR* text, USIZE room) {
    struct utsname system;
    return cotter_outcome(uname(&system) == 0 && (USIZE)snprintf(text, room, "%s", system.version) < room);
}
static inline OS_RETURN_CODE OS_QueryMemory(NATIVE_PID pid, VOID* address,
                                            OS_MEMORY_AT_ADDR_INFORMATION* mapping) {
    return (void)pid, cotter_outcome(cotter_query_memory(address, mapping));
}
static inline OS_RETURN_CODE OS_GetPageSize(USIZE* size) { return *size = 4096, cotter_outcome(true); }
static inline OS_RETURN_CODE OS_GetPid(NATIVE_PID* id) { return *id = getpid(), cotter_outcome(true); }
static inline OS_RETURN_CODE OS_GetTid(NATIVE_TID* id) {
    return *id = (NATIVE_TID)syscall(SYS_gettid), cotter_outcome(true);
}
static inline OS_RETURN_CODE OS_Yield(void) { return cotter_outcome(sched_yield() == 0); }

static inline OS_RETURN_CODE OS_OpenFD(const CHAR* path, INT how, OS_FILE_PERMISSION_TYPE mode,
                                       NATIVE_FD* fd) {
    const bool writes = how & (OS_FILE_OPEN_TYPE_WRITE | OS_FILE_OPEN_TYPE_APPEND);
    const int flags = (!writes ? O_RDONLY : how & OS_FILE_OPEN_TYPE_READ ? O_RDWR : O_WRONLY) |
                      (how & OS_FILE_OPEN_TYPE_APPEND ? O_APPEND : 0) |
                      (how & OS_FILE_OPEN_TYPE_TRUNCATE ? O_TRUNC : 0) |
                      (how & OS_FILE_OPEN_TYPE_CREATE ? O_CREAT : 0) |
                      (how & OS_FILE_OPEN_TYPE_CREATE_EXCL ? O_CREAT | O_EXCL : 0) |
                      (how & OS_FILE_OPEN_TYPE_CLOSE_ON_EXEC ? O_CLOEXEC : 0);
    return cotter_outcome((int)(*fd = open(path, flags, mode)) >= 0);
}
static inline OS_RETURN_CODE OS_ReadFD(NATIVE_FD fd, USIZE* count, VOID* to) {
    return cotter_outcome((ssize_t)(*count = read((int)fd, to, *count)) >= 0);
}
static inline OS_RETURN_CODE OS_WriteFD(NATIVE_FD fd, const VOID* from, USIZE* count) {
    return cotter_outcome((ssize_t)(*count = write((int)fd, from, *count)) >= 0);
}
static inline OS_RETURN_CODE OS_SeekFD(NATIVE_FD fd, INT whence, INT64* offset) {
    return cotter_outcome((*offset = lseek((int)fd, *offset, whence)) >= 0);
}
static inline OS_RETURN_CODE OS_CloseFD(NATIVE_FD fd) { return cotter_outcome(close((int)fd) == 0); }
