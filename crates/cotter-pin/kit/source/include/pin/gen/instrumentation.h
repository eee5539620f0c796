// Inserting calls, changing code, trace buffers, and calling the program.

#ifdef OMIT_SOURCE_LOCATION
#define IARG_END LEVEL_BASE::IARG_LAST
#else
#define IARG_END LEVEL_BASE::IARG_FILE_NAME, __FILE__, LEVEL_BASE::IARG_LINE_NO, __LINE__, \
                 LEVEL_BASE::IARG_LAST
#endif

typedef VOID* (*TRACE_BUFFER_CALLBACK)(BUFFER_ID, THREADID, const CONTEXT*, VOID*, UINT64, VOID*);
typedef ADDRINT (*MEMORY_ADDR_TRANS_CALLBACK)(PIN_MEM_TRANS_INFO*, VOID*);

extern "C" {
VOID cotter_insert_ins(INS, IPOINT, COTTER_ROLE, BOOL isPredicated, AFUNPTR, va_list);
VOID cotter_insert_bbl(BBL, IPOINT, COTTER_ROLE, BOOL isPredicated, AFUNPTR, va_list);
VOID cotter_insert_trace(TRACE, IPOINT, COTTER_ROLE, BOOL isPredicated, AFUNPTR, va_list);
VOID cotter_insert_rtn(RTN, IPOINT, COTTER_ROLE, BOOL isPredicated, AFUNPTR, va_list);
VOID cotter_insert_fill(INS, IPOINT, COTTER_ROLE, BOOL isPredicated, BUFFER_ID, va_list);
VOID cotter_insert_version_case(INS, REG, INT32 value, ADDRINT version, va_list);
VOID BBL_SetTargetVersion(BBL, ADDRINT);
VOID INS_Delete(INS), INS_RewriteMemoryOperand(INS, UINT32, REG);
VOID INS_RewriteScatteredMemoryOperand(INS, UINT32);
VOID INS_InsertDirectJump(INS, IPOINT, ADDRINT), INS_InsertIndirectJump(INS, IPOINT, REG);
VOID PIN_AddMemoryAddressTransFunction(MEMORY_ADDR_TRANS_CALLBACK, VOID*);
MEMORY_ADDR_TRANS_CALLBACK PIN_GetMemoryAddressTransFunction();
VOID PIN_RemoveInstrumentation(), PIN_RemoveInstrumentationInRange(ADDRINT first, ADDRINT last);

IARGLIST IARGLIST_Alloc();
VOID IARGLIST_Free(IARGLIST), cotter_arguments_add(IARGLIST, va_list);

BUFFER_ID PIN_DefineTraceBuffer(size_t recordSize, UINT32 pages, TRACE_BUFFER_CALLBACK, VOID*);
VOID *PIN_AllocateBuffer(BUFFER_ID), *PIN_GetBufferPointer(CONTEXT*, BUFFER_ID);
VOID PIN_DeallocateBuffer(BUFFER_ID, VOID*);

AFUNPTR RTN_Replace(RTN, AFUNPTR), cotter_replace_signature(RTN, AFUNPTR, va_list);
PROTO cotter_prototype_of(INT resultKind, size_t resultSize, va_list parameters);
VOID PROTO_Free(PROTO);
VOID cotter_call_application(const CONTEXT*, AFUNPTR, CALL_APPLICATION_FUNCTION_PARAM*, va_list);
}

#define COTTER_INSERT(name, TYPE, WHAT, function, role, isPredicated) \
    inline VOID TYPE##_Insert##name(TYPE it, IPOINT point, WHAT what, ...) { \
        COTTER_WITH_LIST(what, function(it, point, role, isPredicated, what, list)); \
    }
#define COTTER_INSERT_CALLS(name, TYPE, function, isPredicated) \
    COTTER_INSERT(name, TYPE, AFUNPTR, function, COTTER_PLAIN, isPredicated) \
    COTTER_INSERT(If##name, TYPE, AFUNPTR, function, COTTER_IF, isPredicated) \
    COTTER_INSERT(Then##name, TYPE, AFUNPTR, function, COTTER_THEN, isPredicated)
COTTER_INSERT_CALLS(Call, INS, cotter_insert_ins, FALSE)
COTTER_INSERT_CALLS(PredicatedCall, INS, cotter_insert_ins, TRUE)
COTTER_INSERT_CALLS(Call, BBL, cotter_insert_bbl, FALSE)
COTTER_INSERT_CALLS(Call, TRACE, cotter_insert_trace, FALSE)
COTTER_INSERT(Call, RTN, AFUNPTR, cotter_insert_rtn, COTTER_PLAIN, FALSE)
COTTER_INSERT(FillBuffer, INS, BUFFER_ID, cotter_insert_fill, COTTER_PLAIN, FALSE)
COTTER_INSERT(FillBufferPredicated, INS, BUFFER_ID, cotter_insert_fill, COTTER_PLAIN, TRUE)
COTTER_INSERT(FillBufferThen, INS, BUFFER_ID, cotter_insert_fill, COTTER_THEN, FALSE)

inline VOID INS_InsertVersionCase(INS ins, REG reg, INT32 value, ADDRINT version, ...) {
    COTTER_WITH_LIST(version, cotter_insert_version_case(ins, reg, value, version, list));
}
inline VOID IARGLIST_AddArguments(IARGLIST arguments, ...) {
    COTTER_WITH_LIST(arguments, cotter_arguments_add(arguments, list));
}
inline AFUNPTR RTN_ReplaceSignature(RTN routine, AFUNPTR function, ...) {
    COTTER_WITH_LIST(function, AFUNPTR old = cotter_replace_signature(routine, function, list));
    return old;
}
inline PROTO PROTO_Allocate(INT resultKind, size_t resultSize, CALLINGSTD_TYPE, const CHAR* name, ...) {
    COTTER_WITH_LIST(name, PROTO prototype = cotter_prototype_of(resultKind, resultSize, list));
    return prototype;
}
inline VOID PIN_CallApplicationFunction(const CONTEXT* context, THREADID, CALLINGSTD_TYPE,
                                        AFUNPTR function, CALL_APPLICATION_FUNCTION_PARAM* how, ...) {
    COTTER_WITH_LIST(how, cotter_call_application(context, function, how, list));
}
