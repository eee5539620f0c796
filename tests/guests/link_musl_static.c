// A static musl program runs.
// compiler: musl-gcc
// build: -O2 -static
// only: x86-64
#include "runtime.h"
