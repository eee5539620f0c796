// A program runs under musl's dynamic loader.
// compiler: musl-gcc
#include "runtime.h"
