// A trace buffer, filled by a Then at the odd iterations of a REP instruction.
// run: TOOL -- calls
// prints: 28 4.5 44332211 / 5 3 1
#include "common.h"

static BUFFER_ID buffer;
static std::string counts;
// Two fit in the buffer.
struct Record { UINT32 count; char padding[2000]; };

static VOID* Full(BUFFER_ID, THREADID, const CONTEXT*, VOID* records, UINT64 count, VOID*) {
    for (UINT64 at = 0; at < count; at++) counts += " " + decstr(static_cast<Record*>(records)[at].count);
    return records;
}

static ADDRINT IsOdd(ADDRINT count) { return count & 1; }

static VOID Prepare() {
    buffer = PIN_DefineTraceBuffer(sizeof(Record), 1, Full, nullptr);
    OnRoutine("probe", [](RTN probe) {
        const INS copy = INS_Prev(INS_Prev(RTN_InsTail(probe)));
        INS_InsertIfCall(copy, IPOINT_BEFORE, AFUNPTR(IsOdd), IARG_REG_VALUE, REG_CL, IARG_END);
        INS_InsertFillBufferThen(copy, IPOINT_BEFORE, buffer, IARG_REG_VALUE, REG_ECX, 0, IARG_END);
    });
    PIN_AddFiniFunction([](INT32, VOID*) { cout << counts.substr(1) << endl; }, nullptr);
}
