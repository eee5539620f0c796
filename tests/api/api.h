// The programs here pass only under their tools, which are in crates/cotter/tests/api/.
#pragma once
#include "../guests/check.h"

// Defines a function in assembly, with a symbol that has its size.
#define FUNCTION(name, text)                                                                 \
    long name();                                                                             \
    ASSEMBLY(".globl " #name "\n.type " #name ", @function\n" #name ":\n" text "\n.size " #name \
             ", . - " #name)

// The tool replaces this, and so answers the program's questions.
FUNCTION(ask, "mov $-1, %rax; ret");
