// The calls of the API that need no full call, and copies that fail within inlined code.
// run: TOOL -- calls
// prints: 28 4.5 44332211 / 44332211 0 0 0 2 / 1
// run: -assert_check_inline TOOL -print -- calls
// prints: E: inlining.cpp:*: the analysis routine is expected to be inlined, but is not inlineable; *
// run: -assert_check_inline TOOL -- calls
// prints: 28 4.5 44332211 / 44332211 0 0 0 2 / 1
#include "common.h"

static KNOB<BOOL> prints(KNOB_MODE_WRITEONCE, "pintool", "print", "0", "insert a slow routine");
static TLS_KEY key;
static PIN_LOCK lock;
static PIN_RWMUTEX shared;
static UINT32 value, copied[4], calls;
static UINT8* edge;

static VOID Copy(const VOID* good, VOID* bad) {
    UINT32 own = 0;
    UINT64 unused;
    if (PIN_SafeCopy(&own, good, 4) == 4) value = own;
    copied[0] = UINT32(PIN_SafeCopy(&unused, bad, 8));
    copied[1] = UINT32(PIN_SafeCopy(bad, good, 2));
}

static VOID CopyBadly() {
    UINT64 words[2];
    copied[2] = UINT32(PIN_SafeCopy(words, Addrint2VoidStar(16), 1));
    copied[3] = UINT32(PIN_SafeCopy(words, edge - 2, 16));
}

static VOID Count(const CONTEXT* context) {
    PIN_RWMutexReadLock(&shared);
    PIN_GetLock(&lock, 1);
    *static_cast<UINT32*>(PIN_GetThreadData(key, PIN_ThreadId())) +=
        PIN_GetContextReg(context, REG_RDI) != PIN_GetContextReg(context, REG_RIP);
    PIN_ReleaseLock(&lock);
    PIN_RWMutexUnlock(&shared);
}

static VOID Print() { printf("%d", rand()); }

static VOID Prepare() {
    edge = static_cast<UINT8*>(mmap(nullptr, 8192, PROT_READ, MAP_PRIVATE | MAP_ANON, -1, 0)) + 4096;
    mprotect(edge, 4096, PROT_NONE);
    key = PIN_CreateThreadDataKey(nullptr);
    PIN_SetThreadData(key, &calls, 0);
    OnRoutine("probe", [](RTN probe) {
        RTN_InsertCall(probe, IPOINT_BEFORE, AFUNPTR(Copy), IARG_CHECK_INLINE, IARG_REG_VALUE, REG_RDI,
                       IARG_REG_VALUE, PIN_ClaimToolRegister(), IARG_END);
        RTN_InsertCall(probe, IPOINT_BEFORE, AFUNPTR(CopyBadly), IARG_CHECK_INLINE, IARG_END);
        RTN_InsertCall(probe, IPOINT_BEFORE, AFUNPTR(Count), IARG_CHECK_INLINE, IARG_CONST_CONTEXT,
                       IARG_END);
        if (prints) RTN_InsertCall(probe, IPOINT_BEFORE, AFUNPTR(Print), IARG_CHECK_INLINE, IARG_END);
    });
    PIN_AddFiniFunction([](INT32, VOID*) {
        cout << hex << value;
        for (UINT32 count : copied) cout << " " << count;
        cout << endl << calls << endl;
    }, nullptr);
}
