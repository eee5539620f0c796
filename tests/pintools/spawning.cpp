// A tool starts a thread of the program's, from a context that is mostly junk, and ends it again.
// run: TOOL -- blocked
// prints: thread 2 has 77 and 99 / thread 2 ends with 5
#include "common.h"

static PIN_SEMAPHORE hasEnded;
static REG mark;

static VOID Spawn(const CONTEXT* own, ADDRINT function) {
    static ADDRINT stack[1024];
    CONTEXT context;
    memset(&context, 0xa5, sizeof context);
    PIN_SetContextReg(&context, REG_RIP, function);
    PIN_SetContextReg(&context, REG_RSP, ADDRINT(stack + 1023));
    PIN_SetContextReg(&context, REG_RFLAGS, PIN_GetContextReg(own, REG_RFLAGS));
    PIN_SetContextReg(&context, REG_RAX, 77);
    PIN_SetContextReg(&context, mark, 99);
    ASSERTX(PIN_SpawnApplicationThread(&context));
}

static VOID Arrive(THREADID thread, ADDRINT rax, ADDRINT marked) {
    ASSERTX(PIN_GetParentTid() != 0);
    cout << "thread " << thread << " has " << rax << " and " << marked << endl;
    PIN_ExitThread(5);
}

static VOID Await() { PIN_SemaphoreWait(&hasEnded); }

static VOID Prepare() {
    mark = PIN_ClaimToolRegister();
    OnRoutine("add", [](RTN add) {
        const ADDRINT idle = RTN_Address(RTN_FindByName(SEC_Img(RTN_Sec(add)), "idle"));
        RTN_InsertCall(add, IPOINT_BEFORE, AFUNPTR(Spawn), IARG_CONTEXT, IARG_ADDRINT, idle, IARG_END);
    });
    OnRoutine("idle", [](RTN idle) {
        RTN_InsertCall(idle, IPOINT_BEFORE, AFUNPTR(Arrive), IARG_THREAD_ID, IARG_REG_VALUE, REG_RAX,
                       IARG_REG_VALUE, mark, IARG_END);
    });
    OnRoutine("scale", [](RTN it) { RTN_InsertCall(it, IPOINT_BEFORE, AFUNPTR(Await), IARG_END); });
    PIN_AddThreadFiniFunction([](THREADID thread, const CONTEXT*, INT32 status, VOID*) {
        if (thread != 2) return;
        cout << "thread 2 ends with " << status << endl;
        PIN_SemaphoreSet(&hasEnded);
    }, nullptr);
}
