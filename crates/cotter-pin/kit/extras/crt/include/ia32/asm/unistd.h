/* A tool for TARGET_IA32 compares the program's system calls with SYS_*, so those are i386's. */
#pragma once

#include <asm/unistd_32.h>

/* The tool's own calls are 64-bit ones, which have other numbers. */
#pragma redefine_extname syscall cotter_system_call_ia32
