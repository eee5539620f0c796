// A tool stops the program for GDB, and answers its commands. With no GDB, the program goes on.
// run: TOOL -- patient
// prints: 7
// run: -appdebug_enable TOOL -- patient
// prints: 7
#include "common.h"

static BOOL hasStopped;

static VOID Stop(CONTEXT* context, THREADID id) {
    if (hasStopped) return;
    hasStopped = TRUE;
    PIN_SetContextReg(context, REG_RDI, 7);
    PIN_ApplicationBreakpoint(context, id, FALSE, "Stopped by the tool");
}

static BOOL Answer(THREADID id, CONTEXT* context, const string& command, string* answer, VOID*) {
    if (command != "double") return FALSE;
    PIN_SetContextReg(context, REG_RDI, 2 * PIN_GetContextReg(context, REG_RDI));
    *answer = PIN_IsThreadStoppedInDebugger(id) ? "Doubled" : "It runs";
    return TRUE;
}

static VOID Prepare() {
    OnRoutine("add", [](RTN add) {
        RTN_InsertCall(add, IPOINT_BEFORE, AFUNPTR(Stop), IARG_CONTEXT, IARG_THREAD_ID, IARG_END);
    });
    PIN_AddDebugInterpreter(Answer, nullptr);
}
