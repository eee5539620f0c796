// A change to a context counts only through PIN_ExecuteAt, even from a routine that has none.
// run: TOOL -- calls
// prints: 1 1000 / 1000 1000 / 1027 4.5 44332211
#include "common.h"

static CONTEXT saved;
static bool hasJumped;

static VOID Change(CONTEXT* context) {
    cout << PIN_GetContextReg(context, REG_RDI) << " ";
    PIN_SetContextReg(context, REG_RDI, 1000);
    cout << PIN_GetContextReg(context, REG_RDI) << endl;
    PIN_SaveContext(context, &saved);
}

static VOID Jump(ADDRINT first) {
    if (hasJumped) return;
    ASSERTX(first == 1);
    hasJumped = true;
    PIN_ExecuteAt(&saved);
}

static VOID Prepare() {
    OnRoutine("add", [](RTN add) {
        RTN_InsertCall(add, IPOINT_BEFORE, AFUNPTR(Jump), IARG_CALL_ORDER, CALL_ORDER_LAST,
                       IARG_REG_VALUE, REG_RDI, IARG_END);
        RTN_InsertCall(add, IPOINT_BEFORE, AFUNPTR(Change), IARG_CONTEXT, IARG_END);
    });
}
