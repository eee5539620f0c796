// A prototype widens arguments, a replacement changes registers, and a routine shares MXCSR.
// run: TOOL -- narrow
// prints: -2 254 / 1f80 / 5fc0 42
#include <xmmintrin.h>

#include "common.h"

static VOID Show(ADDRDELTA first, ADDRDELTA second) { cout << first << " " << second << endl; }

static VOID AddBits(UINT32 bits) { _mm_setcsr(_mm_getcsr() | bits); }

static VOID ShowMxcsr() { cout << hex << _mm_getcsr() << endl; }

static double SetRounding(CONTEXT* context) {
    ASSERTX(_mm_getcsr() == 0x1fc0);
    PIN_SetContextReg(context, REG_MXCSR, _mm_getcsr() | 0x4000);
    return 42;
}

static VOID Prepare() {
    OnRoutine("add", [](RTN add) {
        const PROTO types = PROTO_Allocate(PIN_PARG(long), CALLINGSTD_DEFAULT, "add", PIN_PARG(INT8),
                                           PIN_PARG(UINT8), PIN_PARG_END());
        REGSET mxcsr;
        REGSET_Insert(mxcsr, REG_MXCSR);
        RTN_InsertCall(add, IPOINT_BEFORE, AFUNPTR(Show), IARG_PROTOTYPE, types,
                       IARG_FUNCARG_ENTRYPOINT_VALUE, 0, IARG_FUNCARG_ENTRYPOINT_VALUE, 1, IARG_END);
        RTN_InsertCall(add, IPOINT_BEFORE, AFUNPTR(AddBits), IARG_EXPOSE, &mxcsr, IARG_UINT32, 0x40,
                       IARG_END);
        RTN_InsertCall(add, IPOINT_BEFORE, AFUNPTR(ShowMxcsr), IARG_END);
        PROTO_Free(types);
    });
    OnRoutine("scale", [](RTN scale) {
        REGSET mxcsr;
        REGSET_Insert(mxcsr, REG_MXCSR);
        RTN_ReplaceSignature(scale, AFUNPTR(SetRounding), IARG_PARTIAL_CONTEXT, &mxcsr, &mxcsr, IARG_END);
    });
}
