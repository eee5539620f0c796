// Makes a tool's shared library a program too, which has the kit's `pin` load it and call `main`.
#include <stdio.h>
#include <string.h>
#include <unistd.h>

// `cotter kit` writes the path of its `pin` over this.
static char launcher[4096] = "@LAUNCHER@";

__attribute__((used, section(".interp"))) static const char loader[] = "/lib64/ld-linux-x86-64.so.2";

// `stack` has the number of arguments, and then their addresses.
__attribute__((used)) static void relaunch(char **stack) {
    size_t count = (size_t)stack[0];
    char path[4096] = "", *arguments[count + 4];
    arguments[0] = "pin";
    arguments[1] = "-standalone";
    arguments[2] = path;
    memcpy(arguments + 3, stack + 1, (count + 1) * sizeof *stack);
    if (readlink("/proc/self/exe", path, sizeof path - 1) > 0) execv(launcher, arguments);
    perror(launcher);
    _exit(127);
}

__asm__(".text; .globl _start; .hidden _start; _start: mov %rsp, %rdi; call relaunch");
