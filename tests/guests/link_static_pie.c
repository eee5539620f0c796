// A static position-independent program relocates itself and runs.
// build: -O2 -pthread -static-pie -fPIE
#include "runtime.h"
