// A static musl program runs.
// compiler: musl-gcc
// build: -O2 -static
#include "runtime.h"
