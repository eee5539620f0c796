/* The basic types of Pin's API. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef void VOID;
typedef bool BOOL;
typedef char CHAR;
typedef int INT;
typedef unsigned UINT;
typedef int8_t INT8;
typedef int16_t INT16;
typedef int32_t INT32;
typedef int64_t INT64, ADDRDELTA;
typedef uint8_t UINT8;
typedef uint16_t UINT16;
typedef uint32_t UINT32, NATIVE_PID, NATIVE_TID;
typedef uint64_t UINT64, ADDRINT, PTRINT, USIZE, NATIVE_FD;
typedef float FLT32;
typedef double FLT64;

#ifndef TRUE
#define TRUE true
#define FALSE false
#endif
#ifndef NORETURN
#define NORETURN __attribute__((noreturn))
#endif
#define NATIVE_PID_CURRENT ((NATIVE_PID)0)
#define INVALID_NATIVE_TID ((NATIVE_TID)0)
