// The tool supplies the code, and what it withholds is a fault.
// run: TOOL -- calls
// prints: 5 4.5 44332211 / b8
// run: TOOL -withhold -- calls
// prints: signal 11*
#include "common.h"

static KNOB<BOOL> withholds(KNOB_MODE_WRITEONCE, "pintool", "withhold", "0", "supply half of it");
static ADDRINT start;

static size_t Fetch(VOID* to, ADDRINT address, size_t size, EXCEPTION_INFO* fault, VOID* code) {
    if (address != start) return PIN_SafeCopyEx(to, Addrint2VoidStar(address), size, fault);
    return PIN_SafeCopy(to, code, std::min<size_t>(size, withholds ? 3 : 6));
}

static VOID Prepare() {
    static char returnFive[] = "\xb8\x05\0\0\0\xc3";
    OnRoutine("add", [](RTN add) { start = RTN_Address(add); });
    PIN_AddFetchFunction(Fetch, returnFive);
    PIN_AddContextChangeFunction([](THREADID, CONTEXT_CHANGE_REASON, const CONTEXT*, CONTEXT*, INT32 signal,
                                    VOID*) { cout << "signal " << signal << endl; }, nullptr);
    PIN_AddFiniFunction([](INT32, VOID*) {
        UINT8 first = 0;
        PIN_FetchCode(&first, Addrint2VoidStar(start), 1, nullptr);
        cout << hex << int(first) << endl;
    }, nullptr);
}
