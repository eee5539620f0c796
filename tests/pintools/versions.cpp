// A target version applies where the trace is left, from its block on. The trace itself goes on.
// run: TOOL -- calls
// prints: second block in 0 / caller in 7 / 28 4.5 44332211
#include "common.h"

static ADDRINT start;

static VOID Say(const char* place, ADDRINT version) { cout << place << " in " << version << endl; }

static VOID Instrument(TRACE trace, VOID*) {
    const BBL first = TRACE_BblHead(trace);
    const ADDRINT version = TRACE_Version(trace);
    const auto say = [&](BBL block, const char* place) {
        BBL_InsertCall(block, IPOINT_BEFORE, AFUNPTR(Say), IARG_PTR, place, IARG_ADDRINT, version, IARG_END);
    };
    if (TRACE_Address(trace) == start) {
        BBL_SetTargetVersion(first, 7);
        say(BBL_Next(first), "second block");
    } else if (version != 0) {
        BBL_SetTargetVersion(first, 0);
        say(first, "caller");
    }
}

static VOID Prepare() {
    OnRoutine("wavering", [](RTN routine) { start = RTN_Address(routine); });
    TRACE_AddInstrumentFunction(Instrument, nullptr);
}
