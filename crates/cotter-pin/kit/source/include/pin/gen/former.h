// Names that earlier versions of Pin had.

extern "C" {
UINT32 CODECACHE_CacheSizeLimit(), CODECACHE_CodeMemReserved(), CODECACHE_CodeMemUsed();
BOOL CODECACHE_ChangeCacheLimit(USIZE);
}
inline BOOL CODECACHE_FlushCache() { return PIN_RemoveInstrumentation(), TRUE; }
// Pin's return how many traces they drop. Here that may happen later, so there is no count.
inline VOID CODECACHE_InvalidateRange(ADDRINT first, ADDRINT last) {
    PIN_RemoveInstrumentationInRange(first, last);
}
inline VOID CODECACHE_InvalidateTraceAtProgramAddress(ADDRINT address) {
    PIN_RemoveInstrumentationInRange(address, address);
}
// These requests are turned down.
inline BOOL CODECACHE_CreateNewCacheBlock(USIZE) { return FALSE; }
inline BOOL CODECACHE_ChangeBlockSize(USIZE) { return FALSE; }
inline BOOL CODECACHE_ChangeMaxInsPerTrace(UINT32) { return FALSE; }
inline BOOL CODECACHE_ChangeMaxBblsPerTrace(UINT32) { return FALSE; }

inline VOID InitLock(PIN_LOCK* lock) { PIN_InitLock(lock); }
inline VOID GetLock(PIN_LOCK* lock, INT32 owner) { PIN_GetLock(lock, owner); }
inline INT32 ReleaseLock(PIN_LOCK* lock) { return PIN_ReleaseLock(lock); }
extern "C" {
BOOL PIN_IsProcessExiting();
}

typedef PIN_REGISTER PIN_WIDE_REGISTER;
COTTER_KIND(is_fr_or_x87, REG_is_fr(reg) || REG_is_in_X87(reg))
COTTER_RANGE(is_pin_gr, PIN_EDI, PIN_EAX)

inline BOOL SYM_IFunc(SYM it) { return SYM_IFuncResolver(it); }
inline VOID PIN_ReplayImageUnload(IMG it) { IMG_ReplayImageUnload(it); }

// Only the Knights Corner coprocessor had them.
inline BOOL INS_IsMaskedJump(INS) { return FALSE; }
inline ADDRINT INS_MemoryOffset(INS ins) { return ADDRINT(INS_MemoryDisplacement(ins)); }
inline ADDRDELTA INS_MemoryDisplacementSigned(INS ins) { return INS_MemoryDisplacement(ins); }
COTTER_OPERAND_FACT(ReadAndWriten, INS_OperandReadAndWritten(ins, n))
COTTER_FACT(IsIndirectControlFlowViaMemory, INS_IsIndirectControlFlow(ins) && INS_IsMemoryRead(ins))
COTTER_FACT(IsIndirectControlFlowViaRegister, INS_IsIndirectControlFlow(ins) && !INS_IsMemoryRead(ins))
COTTER_FACT(CallOrBranchIsMemoryIndirect, INS_IsIndirectControlFlowViaMemory(ins))
COTTER_FACT(CallOrBranchIsRegisterIndirect, INS_IsIndirectControlFlowViaRegister(ins))
inline REG INS_GetIndirectControlFlowRegister(INS ins) {
    return INS_IsIndirectControlFlowViaRegister(ins) ? INS_OperandReg(ins, 0) : REG_INVALID();
}
inline REG INS_CallOrBranchGetIndirectRegister(INS ins) {
    return INS_GetIndirectControlFlowRegister(ins);
}
