// The program can end while one of its threads waits in an analysis routine.
// run: TOOL -- blocked
// prints: ended
#include "common.h"

static PIN_SEMAPHORE arrived, never;

static VOID Block() {
    PIN_SemaphoreSet(&arrived);
    PIN_SemaphoreWait(&never);
}

static VOID Await() { PIN_SemaphoreWait(&arrived); }

static VOID Prepare() {
    OnRoutine("add", [](RTN it) { RTN_InsertCall(it, IPOINT_BEFORE, AFUNPTR(Block), IARG_END); });
    OnRoutine("scale", [](RTN it) { RTN_InsertCall(it, IPOINT_BEFORE, AFUNPTR(Await), IARG_END); });
    PIN_AddFiniFunction([](INT32, VOID*) { cout << "ended" << endl; }, nullptr);
}
