#include "../../crt/include/types.h"
