// Pin's API, served by Cotter. The functions with C linkage are Cotter's own; the inline ones only
// adapt C++ types and variable argument lists to them.
#ifndef PIN_H
#define PIN_H

#include <algorithm>
#include <cassert>
#include <climits>
#include <cstdarg>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <iomanip>
#include <iostream>
#include <list>
#include <map>
#include <set>
#include <sstream>
#include <string>
#include <type_traits>
#include <vector>

// Pin's runtime lacks this structure, so tools that decode system calls define their own.
#define file_handle glibc_file_handle
#include <fcntl.h>
#undef file_handle
#include <sys/syscall.h>
#include <unistd.h>

extern "C" {
#include "xed-interface.h"
}

// These paths are relative so that a build need only name this folder and XED's.
#include "../../../extras/components/include/atomic.hpp"
#include "../../../extras/components/include/util/intel-fp.hpp"
#include "../../../extras/crt/include/os-apis.h"
#include "pin_version.h"

// Pin's own C++ library has the unordered containers here.
namespace std { namespace tr1 { using namespace std; } }

namespace LEVEL_BASE {
// Tools for Pin 3.7 and earlier use these unqualified. Opening all of `std`, as those versions did,
// would clash with the globals of later tools, such as `count` and `mutex`.
using std::cerr; using std::cin; using std::cout; using std::dec; using std::endl; using std::fixed;
using std::flush; using std::fstream; using std::hex; using std::ifstream; using std::ios;
using std::ios_base; using std::istream; using std::istringstream; using std::list;
using std::make_pair; using std::map; using std::multimap; using std::noshowbase;
using std::ofstream; using std::ostream; using std::ostringstream; using std::pair; using std::set;
using std::setfill; using std::setprecision; using std::setw; using std::showbase;
using std::string; using std::stringstream; using std::vector;

#include "gen/enums.h"
#ifdef TARGET_IA32
#include "gen/reg_ia32.h"
#else
#include "gen/reg.h"
#endif
#include "gen/types.h"
#include "gen/messages.h"
#include "gen/utilities.h"
#include "gen/knobs.h"
#include "gen/registers.h"
#include "gen/images.h"
#include "gen/instructions.h"
#include "gen/instrumentation.h"
#include "gen/process.h"
#include "gen/attachment.h"
#include "gen/probes.h"
#include "gen/debugger.h"
#include "gen/former.h"
#include "gen/unsupported.h"
}
namespace LEVEL_CORE { using namespace LEVEL_BASE; }
namespace LEVEL_VM { using namespace LEVEL_CORE; }
namespace LEVEL_PINCLIENT { using namespace LEVEL_VM; }
using namespace LEVEL_PINCLIENT;

#endif
