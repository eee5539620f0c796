// A signal during a long loop of an inlined routine, a handler with no stack, and a tool's crash.
// run: TOOL -- alarm
// prints: signal 14 / status 14
// run: TOOL -- stackless
// prints: signal 4, a fault / signal 11 / signal 11 / status 139
// run: TOOL -crash -- signal
// prints: C: Tool (or Pin) caused signal 11 at PC *
#include <signal.h>

#include "common.h"

static KNOB<BOOL> crashes(KNOB_MODE_WRITEONCE, "pintool", "crash", "0", "write to address 0");
static volatile UINT64 rounds;

static VOID Spin() {
    while (rounds < 30000000) rounds = rounds + 1;
}

static VOID Write(volatile int* place) { *place = 0; }

static BOOL Report(THREADID, INT32 signal, CONTEXT*, BOOL, const EXCEPTION_INFO* fault, VOID*) {
    cout << "signal " << signal << (fault ? ", a fault" : "") << endl;
    return TRUE;
}

static VOID Prepare() {
    for (int signal : {SIGALRM, SIGILL, SIGSEGV}) PIN_InterceptSignal(signal, Report, nullptr);
    OnRoutine("scale", [](RTN scale) {
        RTN_InsertCall(scale, IPOINT_BEFORE, crashes ? AFUNPTR(Write) : AFUNPTR(Spin),
                       IARG_REG_VALUE, LEVEL_BASE::REG_RDI, IARG_END);
    });
    PIN_AddFiniFunction([](INT32 status, VOID*) { cout << "status " << status << endl; }, nullptr);
}
