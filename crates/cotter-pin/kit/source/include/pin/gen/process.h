// Starting and ending, callbacks, system calls, threads, locks and exceptions.

struct EXCEPTION_INFO;
extern "C" {
EXCEPTION_CLASS PIN_GetExceptionClass(EXCEPTION_CODE);
const CHAR* cotter_describe_exception(const EXCEPTION_INFO*);
}
struct EXCEPTION_INFO {
    ADDRINT _address, _accessAddress;
    EXCEPTION_CODE _code;
    FAULTY_ACCESS_TYPE _accessType;
    UINT32 _fpErrors;
    BOOL _hasAccessAddress;
    EXCEPTION_INFO(EXCEPTION_CODE code = EXCEPTCODE_NONE, ADDRINT address = 0)
        : _address(address), _accessAddress(), _code(code), _accessType(), _fpErrors(),
          _hasAccessAddress() {}
    EXCEPTION_INFO& Init(EXCEPTION_CODE code, ADDRINT address) { return *this = {code, address}; }
    VOID Reset() { *this = EXCEPTION_INFO(); }
    BOOL IsEmpty() const { return _code == EXCEPTCODE_NONE; }
    EXCEPTION_CODE GetExceptCode() const { return _code; }
    EXCEPTION_CLASS GetExceptClass() const { return PIN_GetExceptionClass(_code); }
    ADDRINT GetExceptAddress() const { return _address; }
    BOOL IsAccessFault() const { return GetExceptClass() == EXCEPTCLASS_ACCESS_FAULT; }
    std::string ToString() const { return cotter_describe_exception(this); }
};
inline VOID PIN_InitExceptionInfo(EXCEPTION_INFO* it, EXCEPTION_CODE code, ADDRINT address) {
    it->Init(code, address);
}
inline VOID PIN_InitAccessFaultInfo(EXCEPTION_INFO* it, EXCEPTION_CODE code, ADDRINT address,
                                    ADDRINT accessAddress,
                                    FAULTY_ACCESS_TYPE type = FAULTY_ACCESS_TYPE_UNKNOWN) {
    it->Init(code, address)._accessType = type;
    it->_accessAddress = accessAddress;
    it->_hasAccessAddress = TRUE;
}
inline EXCEPTION_CODE PIN_GetExceptionCode(const EXCEPTION_INFO* it) { return it->_code; }
inline ADDRINT PIN_GetExceptionAddress(const EXCEPTION_INFO* it) { return it->_address; }
inline VOID PIN_SetExceptionAddress(EXCEPTION_INFO* it, ADDRINT address) { it->_address = address; }
inline FAULTY_ACCESS_TYPE PIN_GetFaultyAccessType(const EXCEPTION_INFO* it) { return it->_accessType; }
inline BOOL PIN_GetFaultyAccessAddress(const EXCEPTION_INFO* it, ADDRINT* address) {
    if (address && it->_hasAccessAddress) *address = it->_accessAddress;
    return it->_hasAccessAddress;
}
inline UINT32 PIN_GetFpErrorSet(const EXCEPTION_INFO* it) { return it->_fpErrors; }
inline std::string PIN_ExceptionToString(const EXCEPTION_INFO* it) { return it->ToString(); }

typedef VOID (*INS_INSTRUMENT_CALLBACK)(INS, VOID*);
typedef VOID (*TRACE_INSTRUMENT_CALLBACK)(TRACE, VOID*);
typedef VOID (*RTN_INSTRUMENT_CALLBACK)(RTN, VOID*);
typedef VOID (*IMAGECALLBACK)(IMG, VOID*);
typedef VOID (*SMC_CALLBACK)(ADDRINT, ADDRINT, VOID*);
typedef VOID (*APPLICATION_START_CALLBACK)(VOID*), (*PREPARE_FOR_FINI_CALLBACK)(VOID*);
typedef VOID (*FINI_CALLBACK)(INT32, VOID*);
typedef VOID (*THREAD_START_CALLBACK)(THREADID, CONTEXT*, INT32, VOID*);
typedef VOID (*THREAD_FINI_CALLBACK)(THREADID, const CONTEXT*, INT32, VOID*);
typedef VOID (*FORK_CALLBACK)(THREADID, const CONTEXT*, VOID*);
typedef BOOL (*FOLLOW_CHILD_PROCESS_CALLBACK)(CHILD_PROCESS, VOID*);
typedef VOID (*SYSCALL_ENTRY_CALLBACK)(THREADID, CONTEXT*, SYSCALL_STANDARD, VOID*);
typedef SYSCALL_ENTRY_CALLBACK SYSCALL_EXIT_CALLBACK;
typedef VOID (*CONTEXT_CHANGE_CALLBACK)(THREADID, CONTEXT_CHANGE_REASON, const CONTEXT*, CONTEXT*,
                                        INT32, VOID*);
typedef BOOL (*INTERCEPT_SIGNAL_CALLBACK)(THREADID, INT32, CONTEXT*, BOOL, const EXCEPTION_INFO*,
                                          VOID*);
typedef EXCEPT_HANDLING_RESULT (*INTERNAL_EXCEPTION_CALLBACK)(THREADID, EXCEPTION_INFO*,
                                                              PHYSICAL_CONTEXT*, VOID*);
typedef VOID (*XED_DECODE_CALLBACK)(xed_decoded_inst_t*);
typedef VOID (*OUT_OF_MEMORY_CALLBACK)(size_t, VOID*);
typedef size_t (*FETCH_CALLBACK)(VOID*, ADDRINT, size_t, EXCEPTION_INFO*, VOID*);
typedef VOID ROOT_THREAD_FUNC(VOID*);

struct PIN_MUTEX { UINT32 _state = 0; };
struct PIN_LOCK { PIN_MUTEX _lock; INT32 _owner = 0; };
struct PIN_RWMUTEX { UINT32 _state = 0; };
struct PIN_SEMAPHORE { UINT32 _isSet = 0; };

extern "C" {
PIN_CALLBACK INS_AddInstrumentFunction(INS_INSTRUMENT_CALLBACK, VOID*);
PIN_CALLBACK TRACE_AddInstrumentFunction(TRACE_INSTRUMENT_CALLBACK, VOID*);
PIN_CALLBACK RTN_AddInstrumentFunction(RTN_INSTRUMENT_CALLBACK, VOID*);
PIN_CALLBACK IMG_AddInstrumentFunction(IMAGECALLBACK, VOID*);
PIN_CALLBACK IMG_AddUnloadFunction(IMAGECALLBACK, VOID*);
PIN_CALLBACK TRACE_AddSmcDetectedFunction(SMC_CALLBACK, VOID*);
PIN_CALLBACK PIN_AddApplicationStartFunction(APPLICATION_START_CALLBACK, VOID*);
PIN_CALLBACK PIN_AddPrepareForFiniFunction(PREPARE_FOR_FINI_CALLBACK, VOID*);
PIN_CALLBACK PIN_AddFiniFunction(FINI_CALLBACK, VOID*);
PIN_CALLBACK PIN_AddFiniUnlockedFunction(FINI_CALLBACK, VOID*);
PIN_CALLBACK PIN_AddThreadStartFunction(THREAD_START_CALLBACK, VOID*);
PIN_CALLBACK PIN_AddThreadFiniFunction(THREAD_FINI_CALLBACK, VOID*);
PIN_CALLBACK PIN_AddForkFunction(FPOINT, FORK_CALLBACK, VOID*);
PIN_CALLBACK PIN_AddFollowChildProcessFunction(FOLLOW_CHILD_PROCESS_CALLBACK, VOID*);
PIN_CALLBACK PIN_AddSyscallEntryFunction(SYSCALL_ENTRY_CALLBACK, VOID*);
PIN_CALLBACK PIN_AddSyscallExitFunction(SYSCALL_EXIT_CALLBACK, VOID*);
PIN_CALLBACK PIN_AddContextChangeFunction(CONTEXT_CHANGE_CALLBACK, VOID*);
PIN_CALLBACK PIN_AddInternalExceptionHandler(INTERNAL_EXCEPTION_CALLBACK, VOID*);
VOID PIN_AddXedDecodeCallbackFunction(XED_DECODE_CALLBACK), PIN_RemoveFiniFunctions();
VOID PIN_AddOutOfMemoryFunction(OUT_OF_MEMORY_CALLBACK, VOID*);
VOID CALLBACK_SetExecutionOrder(PIN_CALLBACK, INT32);
CALL_ORDER CALLBACK_GetExecutionOrder(PIN_CALLBACK);

// The number is that of the interface between this kit and Cotter.
BOOL cotter_init_1(INT32 argc, CHAR** argv);
PIN_CONFIGURATION_INFO PIN_CreateDefaultConfigurationInfo();
VOID PIN_SetAllowedConcurrentCallbacks(PIN_CONFIGURATION_INFO, PIN_CALLBACK_TYPE);
NORETURN VOID PIN_StartProgram(PIN_CONFIGURATION_INFO = 0);
NORETURN VOID PIN_ExitApplication(INT32);
NORETURN VOID PIN_ExitProcess(INT32);
COTTER_NAME* cotter_version();
CHAR* PIN_VmFullPath();
const CHAR* PIN_ToolFullPath();
INT PIN_GetPid();
BOOL PIN_WasMemoryReservedInLoadTime();
ADDRINT PIN_GetAuxVectorValue(ADDRINT type, bool* isFound);
VOID PIN_LockClient(), PIN_UnlockClient();
OS_PROCESS_ID CHILD_PROCESS_GetId(CHILD_PROCESS);
VOID CHILD_PROCESS_GetCommandLine(CHILD_PROCESS, INT* argc, const CHAR* const** argv);
VOID CHILD_PROCESS_SetPinCommandLine(CHILD_PROCESS, INT argc, const CHAR* const* argv);

size_t PIN_SafeCopy(VOID* to, const VOID* from, size_t);
size_t PIN_SafeCopyEx(VOID* to, const VOID* from, size_t, EXCEPTION_INFO*);
size_t PIN_FetchCode(VOID* to, const VOID* from, size_t, EXCEPTION_INFO*);
VOID PIN_AddFetchFunction(FETCH_CALLBACK, VOID*);
BOOL PIN_CheckReadAccess(VOID*), PIN_CheckWriteAccess(VOID*);

ADDRINT PIN_GetSyscallNumber(const CONTEXT*, SYSCALL_STANDARD);
ADDRINT PIN_GetSyscallArgument(const CONTEXT*, SYSCALL_STANDARD, UINT32);
ADDRINT PIN_GetSyscallReturn(const CONTEXT*, SYSCALL_STANDARD);
ADDRINT PIN_GetSyscallErrno(const CONTEXT*, SYSCALL_STANDARD);
VOID PIN_SetSyscallNumber(CONTEXT*, SYSCALL_STANDARD, ADDRINT);
VOID PIN_SetSyscallArgument(CONTEXT*, SYSCALL_STANDARD, UINT32, ADDRINT);
VOID PIN_SetSyscallReturn(CONTEXT*, SYSCALL_STANDARD, ADDRINT);
VOID PIN_SetSyscallErrno(CONTEXT*, SYSCALL_STANDARD, ADDRINT);
VOID PIN_ReplaySyscallEntry(THREADID, CONTEXT*, SYSCALL_STANDARD);
VOID PIN_ReplaySyscallExit(THREADID, CONTEXT*, SYSCALL_STANDARD);

BOOL PIN_InterceptSignal(INT32, INTERCEPT_SIGNAL_CALLBACK, VOID*), PIN_UnblockSignal(INT32, BOOL);
BOOL PIN_IsActionPending(THREADID);
NORETURN VOID PIN_RaiseException(const CONTEXT*, THREADID, const EXCEPTION_INFO*);
NORETURN VOID PIN_ReplayContextChange(THREADID, const CONTEXT*, CONTEXT*, CONTEXT_CHANGE_REASON, INT32);
VOID PIN_TryStart(THREADID, INTERNAL_EXCEPTION_CALLBACK, VOID*), PIN_TryEnd(THREADID);

THREADID PIN_ThreadId();
PIN_THREAD_UID PIN_ThreadUid();
OS_THREAD_ID PIN_GetTid(), PIN_GetParentTid();
BOOL PIN_IsApplicationThread();
VOID PIN_Sleep(UINT32 milliseconds), PIN_Yield();
THREADID PIN_SpawnInternalThread(ROOT_THREAD_FUNC*, VOID*, size_t stackSize, PIN_THREAD_UID*);
BOOL PIN_SpawnApplicationThread(const CONTEXT*);
NORETURN VOID PIN_ExitThread(INT32);
BOOL PIN_WaitForThreadTermination(const PIN_THREAD_UID&, UINT32 milliseconds, INT32* code);
TLS_KEY PIN_CreateThreadDataKey(DESTRUCTFUN);
BOOL PIN_DeleteThreadDataKey(TLS_KEY);
BOOL PIN_SetThreadData(TLS_KEY, const VOID*, THREADID = INVALID_THREADID);
VOID* PIN_GetThreadData(TLS_KEY, THREADID = INVALID_THREADID);
BOOL PIN_StopApplicationThreads(THREADID);
VOID PIN_ResumeApplicationThreads(THREADID);
UINT32 PIN_GetStoppedThreadCount();
THREADID PIN_GetStoppedThreadId(UINT32);
CONTEXT* PIN_GetStoppedThreadWriteableContext(THREADID);

VOID PIN_MutexLock(PIN_MUTEX*), PIN_MutexUnlock(PIN_MUTEX*);
BOOL PIN_MutexTryLock(PIN_MUTEX*);
VOID PIN_RWMutexReadLock(PIN_RWMUTEX*), PIN_RWMutexWriteLock(PIN_RWMUTEX*);
VOID PIN_RWMutexUnlock(PIN_RWMUTEX*);
BOOL PIN_RWMutexTryReadLock(PIN_RWMUTEX*), PIN_RWMutexTryWriteLock(PIN_RWMUTEX*);
VOID PIN_SemaphoreSet(PIN_SEMAPHORE*), PIN_SemaphoreClear(PIN_SEMAPHORE*);
BOOL PIN_SemaphoreIsSet(PIN_SEMAPHORE*), PIN_SemaphoreTimedWait(PIN_SEMAPHORE*, UINT32);
}

#ifdef TARGET_IA32
extern "C" BOOL cotter_init_ia32_1(INT32, CHAR**);
inline BOOL PIN_Init(INT32 argc, CHAR** argv) { return cotter_init_ia32_1(argc, argv); }
#else
inline BOOL PIN_Init(INT32 argc, CHAR** argv) { return cotter_init_1(argc, argv); }
#endif
inline const std::string& PIN_Version() { return cotter_version()->String(); }
inline VOID CALLBACK_SetExecutionPriority(PIN_CALLBACK it, INT32 order) {
    CALLBACK_SetExecutionOrder(it, order);
}
inline INT32 CALLBACK_GetExecutionPriority(PIN_CALLBACK it) { return CALLBACK_GetExecutionOrder(it); }
// Cotter always notices code that changes, which is right for either setting.
inline VOID PIN_SetSmcSupport(SMC_ENABLE_DISABLE_TYPE) {}
inline const CONTEXT* PIN_GetStoppedThreadContext(THREADID thread) {
    return PIN_GetStoppedThreadWriteableContext(thread);
}
inline VOID GetVmLock() { PIN_LockClient(); }
inline VOID ReleaseVmLock() { PIN_UnlockClient(); }

#define COTTER_LOCK(name, TYPE) \
    inline BOOL PIN_##name##Init(TYPE* it) { return *it = TYPE(), TRUE; } \
    inline VOID PIN_##name##Fini(TYPE*) {}
COTTER_LOCK(Mutex, PIN_MUTEX) COTTER_LOCK(RWMutex, PIN_RWMUTEX) COTTER_LOCK(Semaphore, PIN_SEMAPHORE)
inline VOID PIN_SemaphoreWait(PIN_SEMAPHORE* it) { PIN_SemaphoreTimedWait(it, PIN_INFINITE_TIMEOUT); }
inline VOID PIN_InitLock(PIN_LOCK* lock) { *lock = PIN_LOCK(); }
inline VOID PIN_GetLock(PIN_LOCK* lock, INT32 owner) {
    PIN_MutexLock(&lock->_lock);
    lock->_owner = owner;
}
inline INT32 PIN_ReleaseLock(PIN_LOCK* lock) {
    const INT32 owner = lock->_owner;
    lock->_owner = 0;
    PIN_MutexUnlock(&lock->_lock);
    return owner;
}
