// One source for both targets, which says what it sees of the program's width.
#include "common.h"

static VOID Edit(ADDRINT first, ADDRINT* second, ADDRINT stack, const CONTEXT* context) {
    ASSERTX(first == 1 && *second == 2 && stack == PIN_GetContextReg(context, REG_STACK_PTR));
    *second = ADDRINT(-40);
}

static long Replacement(const CONTEXT* context, AFUNPTR original, long value) {
    long result = 0;
    PIN_CallApplicationFunction(context, PIN_ThreadId(), CALLINGSTD_DEFAULT, original, nullptr,
                                PIN_PARG(long), &result, PIN_PARG(long), value, PIN_PARG_END());
    return result < 0 && value < 0 ? result - 1 : 0;
}

static VOID Prepare() {
    ASSERTX(syscall(SYS_getpid) == getpid());
    OnRoutine("edited", [](RTN routine) {
        const INS last = RTN_InsTail(routine);
        cout << REG_StringShort(INS_MemoryBaseReg(last)) << " " << INS_MemoryReadSize(last) << " "
             << REG_StringShort(REG_FullRegName(REG_AH)) << " " << REG_Size(REG_GAX) << " " << REG_INST_PTR
             << " " << REG_StringShort(PIN_ClaimToolRegister()) << endl;
        ASSERTX(INS_RegWContain(last, REG_STACK_PTR) && REG_is_gr(INS_MemoryBaseReg(last)));
        RTN_InsertCall(routine, IPOINT_BEFORE, AFUNPTR(Edit), IARG_FUNCARG_ENTRYPOINT_VALUE, 0,
                       IARG_FUNCARG_ENTRYPOINT_REFERENCE, 1, IARG_REG_VALUE, REG_STACK_PTR,
                       IARG_CONST_CONTEXT, IARG_END);
    });
    IMG_AddInstrumentFunction([](IMG image, VOID*) {
        const RTN routine = RTN_FindByName(image, "replaced");
        const PROTO type = PROTO_Allocate(PIN_PARG(long), CALLINGSTD_DEFAULT, "", PIN_PARG(long), PIN_PARG_END());
        if (RTN_Valid(routine))
            RTN_ReplaceSignature(routine, AFUNPTR(Replacement), IARG_PROTOTYPE, type, IARG_CONST_CONTEXT,
                                 IARG_ORIG_FUNCPTR, IARG_FUNCARG_ENTRYPOINT_VALUE, 0, IARG_END);
    }, nullptr);
    static ADDRINT number;
    PIN_AddSyscallEntryFunction([](THREADID, CONTEXT* context, SYSCALL_STANDARD standard, VOID*) {
        number = PIN_GetSyscallNumber(context, standard);
    }, nullptr);
    PIN_AddSyscallExitFunction([](THREADID, CONTEXT* context, SYSCALL_STANDARD standard, VOID*) {
        const ADDRINT error = PIN_GetSyscallErrno(context, standard);
        if (number == SYS_close && error) cout << number << " " << error << endl;
    }, nullptr);
}
