// A predicated If always runs, and its Then only if the instruction has an effect.
// run: TOOL -- calls
// prints: 28 4.5 44332211 / 1 0
#include "common.h"

static UINT32 ifs, thens;

static ADDRINT If() { return ++ifs; }

static VOID Then() { thens++; }

static VOID Prepare() {
    OnRoutine("idle", [](RTN idle) {
        const INS move = INS_Prev(RTN_InsTail(idle));
        INS_InsertIfPredicatedCall(move, IPOINT_BEFORE, AFUNPTR(If), IARG_END);
        INS_InsertThenCall(move, IPOINT_BEFORE, AFUNPTR(Then), IARG_END);
    });
    PIN_AddFiniFunction([](INT32, VOID*) { cout << ifs << " " << thens << endl; }, nullptr);
}
