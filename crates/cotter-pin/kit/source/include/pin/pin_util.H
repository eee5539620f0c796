// The functions that Pin has here are part of pin.H.
#include "pin.H"
