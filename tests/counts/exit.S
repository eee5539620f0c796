// The shortest program: the system call that ends it counts.
// instructions: 3
#include "program.inc"

_start: exit
