// A program runs under musl's dynamic loader.
// compiler: musl-gcc
// only: x86-64
#include "runtime.h"
