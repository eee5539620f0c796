// Replacing a function with and without its signature, and calling the original.
// run: TOOL -- calls
// prints: 70 -1.5 44332211
#include "common.h"

static long Wrap(const CONTEXT* context, THREADID thread, AFUNPTR original, long seventh) {
    long sum;
    PIN_CallApplicationFunction(context, thread, CALLINGSTD_DEFAULT, original, nullptr,
                                PIN_PARG(long), &sum, PIN_PARG(int), -7, PIN_PARG(long), 0L,
                                PIN_PARG(long), 0L, PIN_PARG(long), 0L, PIN_PARG(long), 0L,
                                PIN_PARG(long), 0L, PIN_PARG(long), 11 * seventh, PIN_PARG_END());
    return sum;
}

static double Subtract(double value, long other) { return value - double(other); }

static VOID Prepare() {
    OnRoutine("add", [](RTN add) {
        RTN_ReplaceSignature(add, AFUNPTR(Wrap), IARG_CONST_CONTEXT, IARG_THREAD_ID,
                             IARG_ORIG_FUNCPTR, IARG_FUNCARG_ENTRYPOINT_VALUE, 6, IARG_END);
    });
    OnRoutine("scale", [](RTN scale) { RTN_Replace(scale, AFUNPTR(Subtract)); });
}
