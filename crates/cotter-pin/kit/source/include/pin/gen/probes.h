// Probe mode.

typedef VOID (*FORK_PROBE_MODE_CALLBACK)(UINT32, VOID*);
typedef VOID (*DETACH_PROBED_CALLBACK)(VOID*), (*ATTACH_PROBED_CALLBACK)(VOID*);
typedef VOID (*THREAD_ATTACH_PROBED_CALLBACK)(VOID*, VOID*), (*THREAD_DETACH_PROBED_CALLBACK)(VOID*);

extern "C" {
NORETURN VOID PIN_StartProgramProbed();
BOOL PIN_IsProbeMode();
PIN_CALLBACK PIN_AddForkFunctionProbed(FPOINT, FORK_PROBE_MODE_CALLBACK, VOID*);
PIN_CALLBACK PIN_AddDetachFunctionProbed(DETACH_PROBED_CALLBACK, VOID*);
PIN_CALLBACK PIN_AddThreadAttachProbedFunction(THREAD_ATTACH_PROBED_CALLBACK, VOID*);
PIN_CALLBACK PIN_AddThreadDetachProbedFunction(THREAD_DETACH_PROBED_CALLBACK, VOID*);
VOID PIN_DetachProbed();
ATTACH_STATUS PIN_AttachProbed(ATTACH_PROBED_CALLBACK, VOID*);

AFUNPTR RTN_Funptr(RTN), RTN_ReplaceProbedEx(RTN, PROBE_MODE, AFUNPTR);
BOOL cotter_can_probe(ADDRINT, PROBE_MODE);
BOOL cotter_insert_probed(ADDRINT, IPOINT, PROBE_MODE, AFUNPTR, va_list);
AFUNPTR cotter_replace_signature_probed(RTN, PROBE_MODE, AFUNPTR, va_list);
}

inline BOOL PIN_IsSafeForProbedInsertion(ADDRINT address) { return cotter_can_probe(address, PROBE_MODE_DEFAULT); }
inline BOOL RTN_IsSafeForProbedInsertionEx(RTN routine, PROBE_MODE mode) {
    return cotter_can_probe(RTN_Address(routine), mode);
}
inline BOOL RTN_IsSafeForProbedInsertion(RTN routine) { return PIN_IsSafeForProbedInsertion(RTN_Address(routine)); }
inline BOOL RTN_IsSafeForProbedReplacementEx(RTN routine, PROBE_MODE mode) {
    return RTN_IsSafeForProbedInsertionEx(routine, mode);
}
inline BOOL RTN_IsSafeForProbedReplacement(RTN routine) { return RTN_IsSafeForProbedInsertion(routine); }
inline AFUNPTR RTN_ReplaceProbed(RTN routine, AFUNPTR function) {
    return RTN_ReplaceProbedEx(routine, PROBE_MODE_DEFAULT, function);
}

#define COTTER_INSERT_PROBED(address, point, mode) \
    COTTER_WITH_LIST(function, BOOL isSet = cotter_insert_probed(address, point, mode, function, list)); \
    return isSet
inline BOOL PIN_InsertCallProbed(ADDRINT address, AFUNPTR function, ...) {
    COTTER_INSERT_PROBED(address, IPOINT_BEFORE, PROBE_MODE_DEFAULT);
}
inline BOOL RTN_InsertCallProbed(RTN routine, IPOINT point, AFUNPTR function, ...) {
    COTTER_INSERT_PROBED(RTN_Address(routine), point, PROBE_MODE_DEFAULT);
}
inline BOOL RTN_InsertCallProbedEx(RTN routine, IPOINT point, PROBE_MODE mode, AFUNPTR function, ...) {
    COTTER_INSERT_PROBED(RTN_Address(routine), point, mode);
}

#define COTTER_REPLACE_PROBED(mode) \
    COTTER_WITH_LIST(function, AFUNPTR old = cotter_replace_signature_probed(routine, mode, function, list)); \
    return old
inline AFUNPTR RTN_ReplaceSignatureProbed(RTN routine, AFUNPTR function, ...) {
    COTTER_REPLACE_PROBED(PROBE_MODE_DEFAULT);
}
inline AFUNPTR RTN_ReplaceSignatureProbedEx(RTN routine, PROBE_MODE mode, AFUNPTR function, ...) {
    COTTER_REPLACE_PROBED(mode);
}
