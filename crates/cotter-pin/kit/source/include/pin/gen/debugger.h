// Working with GDB.

struct DEBUG_CONNECTION_INFO {
    DEBUG_CONNECTION_TYPE _type;
    BOOL _stopAtEntry;
    struct { int _tcpPort; } _tcpServer;
};
typedef UINT32 DEBUG_MODE_OPTIONS;
struct DEBUG_MODE {
    DEBUG_CONNECTION_TYPE _type;
    DEBUG_MODE_OPTIONS _options;
    struct { const CHAR* _ip; int _tcpPort; } _tcpClient;
};
typedef BOOL (*DEBUG_INTERPRETER_CALLBACK)(THREADID, CONTEXT*, const std::string&, std::string*, VOID*);
typedef BOOL (*DEBUG_BREAKPOINT_CALLBACK)(ADDRINT, UINT, BOOL, VOID*);
typedef BOOL (*INTERCEPT_DEBUGGING_EVENT_CALLBACK)(THREADID, DEBUGGING_EVENT, CONTEXT*, VOID*);
// It gives an interpreter its strings, and returns the answer or null.
typedef const CHAR* (*COTTER_INTERPRETER_GLUE)(DEBUG_INTERPRETER_CALLBACK, THREADID, CONTEXT*, const CHAR*, VOID*);

extern "C" {
DEBUG_STATUS PIN_GetDebugStatus();
DEBUGGER_TYPE PIN_GetDebuggerType();
BOOL PIN_GetDebugConnectionInfo(DEBUG_CONNECTION_INFO*);
BOOL PIN_SetDebugMode(const DEBUG_MODE*);
BOOL PIN_WaitForDebuggerToConnect(unsigned milliseconds);
BOOL PIN_IsThreadStoppedInDebugger(THREADID);
VOID PIN_RemoveDebugInterpreter(DEBUG_INTERPRETER_CALLBACK);
PIN_CALLBACK PIN_AddBreakpointHandler(DEBUG_BREAKPOINT_CALLBACK, VOID*);
VOID PIN_RemoveBreakpointHandler(DEBUG_BREAKPOINT_CALLBACK);
VOID PIN_ResetBreakpointAt(ADDRINT);
VOID PIN_InterceptDebuggingEvent(DEBUGGING_EVENT, INTERCEPT_DEBUGGING_EVENT_CALLBACK, VOID*);
PIN_CALLBACK cotter_add_interpreter(COTTER_INTERPRETER_GLUE, DEBUG_INTERPRETER_CALLBACK, VOID*);
NORETURN VOID cotter_application_breakpoint(const CONTEXT*, BOOL, const CHAR*);
const CHAR* cotter_pending_breakpoint(THREADID);
BOOL cotter_change_pending_breakpoint(THREADID, BOOL, const CHAR*);
}

inline PIN_CALLBACK PIN_AddDebugInterpreter(DEBUG_INTERPRETER_CALLBACK interpreter, VOID* value) {
    auto glue = [](DEBUG_INTERPRETER_CALLBACK function, THREADID id, CONTEXT* context, const CHAR* command, VOID* own) {
        static std::string answer;
        answer.clear();
        return function(id, context, command, &answer, own) ? answer.c_str() : nullptr;
    };
    return cotter_add_interpreter(glue, interpreter, value);
}
inline VOID PIN_ApplicationBreakpoint(const CONTEXT* context, THREADID, BOOL waits, const std::string& message) {
    cotter_application_breakpoint(context, waits, message.c_str());
}
inline BOOL PIN_GetStoppedThreadPendingToolBreakpoint(THREADID id, std::string* message) {
    const CHAR* text = cotter_pending_breakpoint(id);
    if (text && message) *message = text;
    return text != nullptr;
}
inline BOOL PIN_ChangePendingToolBreakpointOnStoppedThread(THREADID id, BOOL squashes, const std::string& message) {
    return cotter_change_pending_breakpoint(id, squashes, message.c_str());
}
