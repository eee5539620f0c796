// A tool catches its own fault, and passes it on to the program.
// run: TOOL -- signal
// prints: status 8
#include "common.h"

static EXCEPT_HANDLING_RESULT Pass(THREADID id, EXCEPTION_INFO* fault, PHYSICAL_CONTEXT*, VOID* at) {
    ASSERTX(PIN_GetExceptionCode(fault) == EXCEPTCODE_INT_DIVIDE_BY_ZERO);
    PIN_RaiseException(static_cast<CONTEXT*>(at), id, fault);
}

static VOID Divide(THREADID id, CONTEXT* context, ADDRINT zero) {
    PIN_TryStart(id, Pass, context);
    cout << 100 / zero << endl;
    PIN_TryEnd(id);
}

static VOID Prepare() {
    OnRoutine("scale", [](RTN scale) {
        RTN_InsertCall(scale, IPOINT_BEFORE, AFUNPTR(Divide), IARG_THREAD_ID, IARG_CONTEXT,
                       IARG_FUNCARG_ENTRYPOINT_VALUE, 0, IARG_END);
    });
    PIN_AddFiniFunction([](INT32 status, VOID*) { cout << "status " << status << endl; }, nullptr);
}
