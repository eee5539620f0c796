// A tool lets the program go, and takes it over again with new callbacks.
// run: TOOL -- patient
// prints: thread 0 leaves / detached / again / thread 0 is found / 7 / fini
#include "common.h"

static PIN_SEMAPHORE isDetached;

static long Seven() { return 7; }

static VOID Again(VOID*) {
    cout << "again" << endl;
    OnRoutine("add", [](RTN add) { RTN_Replace(add, AFUNPTR(Seven)); });
    PIN_AddThreadAttachFunction([](THREADID id, CONTEXT*, VOID*) { cout << "thread " << id << " is found" << endl; }, nullptr);
    PIN_AddFiniFunction([](INT32, VOID*) { cout << "fini" << endl; }, nullptr);
}

static VOID Return(VOID*) {
    PIN_SemaphoreWait(&isDetached);
    while (PIN_Attach(Again, nullptr) == ATTACH_FAILED_DETACH) PIN_Yield();
}

static VOID Prepare() {
    OnRoutine("add", [](RTN add) { RTN_InsertCall(add, IPOINT_BEFORE, AFUNPTR(PIN_Detach), IARG_END); });
    PIN_AddThreadDetachFunction([](THREADID id, const CONTEXT*, VOID*) { cout << "thread " << id << " leaves" << endl; }, nullptr);
    PIN_AddDetachFunction([](VOID*) {
        cout << "detached" << endl;
        PIN_SemaphoreSet(&isDetached);
    }, nullptr);
    PIN_AddFiniFunction([](INT32, VOID*) { cout << "the first run has no end" << endl; }, nullptr);
    PIN_SpawnInternalThread(Return, nullptr, 0, nullptr);
}
