// Arguments on the stack and by reference, a result in a 32-bit register, and addresses afterwards.
// run: TOOL -- calls
// prints: 7 1 / read 4 bytes of 44332211 / 121 4.5 ffffffff
#include "common.h"

static VOID Entered(ADDRINT* last, ADDRINT narrow) {
    cout << *last << " " << narrow << endl;
    *last = 100;
}

static ADDRINT Loaded(VOID* address, UINT32 size) {
    UINT64 value = 0;
    cout << "read " << PIN_SafeCopy(&value, address, size) << " bytes of " << hex << value << endl;
    ASSERTX(PIN_SafeCopy(&value, nullptr, 8) == 0);
    return ~0ULL;
}

static VOID Prepare() {
    OnRoutine("add", [](RTN add) {
        RTN_InsertCall(add, IPOINT_BEFORE, AFUNPTR(Entered), IARG_FUNCARG_ENTRYPOINT_REFERENCE, 6,
                       IARG_REG_VALUE, REG_DIL, IARG_END);
    });
    OnRoutine("probe", [](RTN probe) {
        INS_InsertCall(INS_Prev(RTN_InsTail(probe)), IPOINT_AFTER, AFUNPTR(Loaded), IARG_MEMORYOP_EA,
                       0, IARG_MEMORYREAD_SIZE, IARG_RETURN_REGS, REG_EAX, IARG_END);
    });
}
