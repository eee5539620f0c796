// Facts about traces, blocks and instructions.

extern "C" {
BBL TRACE_BblHead(TRACE), TRACE_BblTail(TRACE), BBL_Next(BBL), BBL_Prev(BBL);
ADDRINT TRACE_Address(TRACE), TRACE_Version(TRACE), BBL_Address(BBL);
USIZE TRACE_Size(TRACE), BBL_Size(BBL);
UINT32 TRACE_NumBbl(TRACE), TRACE_NumIns(TRACE), BBL_NumIns(BBL);
INS BBL_InsHead(BBL), BBL_InsTail(BBL), INS_Next(INS), INS_Prev(INS);

ADDRINT INS_Address(INS), INS_NextAddress(INS), INS_DirectControlFlowTargetAddress(INS);
USIZE INS_Size(INS);
BOOL INS_HasFallThrough(INS), INS_IsBranch(INS), INS_IsCall(INS), INS_IsRet(INS);
BOOL INS_IsControlFlow(INS), INS_IsDirectControlFlow(INS), INS_IsValidForIpointTakenBranch(INS);
BOOL INS_IsPcMaterialization(INS), INS_IsSyscall(INS), INS_HasRealRep(INS), INS_IsPredicated(INS);
BOOL INS_IsAtomicUpdate(INS), INS_IsValidForIarg(INS, IARG_TYPE);
SYSCALL_STANDARD INS_SyscallStd(INS);

BOOL INS_IsMemoryRead(INS), INS_IsMemoryWrite(INS), INS_HasMemoryRead2(INS);
BOOL INS_IsStackRead(INS), INS_IsStackWrite(INS), INS_IsIpRelRead(INS), INS_IsIpRelWrite(INS);
BOOL INS_IsStandardMemop(INS), INS_HasScatteredMemoryAccess(INS), INS_IsVgather(INS);
BOOL INS_IsVscatter(INS), INS_HasExplicitMemoryReference(INS);
BOOL INS_MemoryOperandIsRead(INS, UINT32), INS_MemoryOperandIsWritten(INS, UINT32);
UINT32 INS_MemoryOperandCount(INS), INS_MemoryOperandElementCount(INS, UINT32);
USIZE INS_MemoryOperandSize(INS, UINT32), INS_MemoryOperandElementSize(INS, UINT32);
USIZE INS_MemoryReadSize(INS), INS_MemoryWriteSize(INS);

// The first of these that a tool calls loads XED.
xed_decoded_inst_t* INS_XedDec(INS);
REG cotter_register_from_xed(UINT32);
xed_reg_enum_t INS_XedExactMapFromPinReg(REG);
OPCODE INS_Opcode(INS);
INT32 INS_Category(INS), INS_Extension(INS);
BOOL INS_IsNop(INS), INS_IsLea(INS), INS_IsMov(INS), INS_IsSub(INS), INS_IsXchg(INS);
BOOL INS_IsHalt(INS), INS_IsSysenter(INS), INS_IsSysret(INS), INS_IsXbegin(INS), INS_IsXend(INS);
BOOL INS_IsFarCall(INS), INS_IsFarJump(INS), INS_IsFarRet(INS), INS_IsIRet(INS);
BOOL INS_IsInterrupt(INS), INS_IsPrefetch(INS), INS_IsCacheLineFlush(INS), INS_IsRDTSC(INS);
BOOL INS_IsMaskMov(INS), INS_IsMovdir64b(INS), INS_IsStringop(INS), INS_IsAmx(INS);
BOOL INS_IsMovFullRegRegSame(INS);
BOOL INS_LockPrefix(INS), INS_RepPrefix(INS), INS_RepnePrefix(INS), INS_AddressSizePrefix(INS);
BOOL INS_OperandSizePrefix(INS), INS_BranchTakenPrefix(INS), INS_BranchNotTakenPrefix(INS);
REG INS_SegmentRegPrefix(INS), INS_RepCountRegister(INS), INS_MaskRegister(INS);
PREDICATE INS_GetPredicate(INS);
UINT32 INS_EffectiveAddressWidth(INS);

UINT32 INS_MaxNumRRegs(INS), INS_MaxNumWRegs(INS);
REG INS_RegR(INS, UINT32), INS_RegW(INS, UINT32);
BOOL INS_RegRContain(INS, REG), INS_RegWContain(INS, REG), INS_RegIsImplicit(INS, REG);
BOOL INS_FullRegRContain(INS, REG), INS_FullRegWContain(INS, REG);
REG INS_MemoryBaseReg(INS), INS_MemoryIndexReg(INS);
UINT32 INS_MemoryScale(INS);
ADDRDELTA INS_MemoryDisplacement(INS);

UINT32 INS_OperandCount(INS), INS_OperandWidth(INS, UINT32), INS_OperandNameId(INS, UINT32);
UINT32 INS_OperandElementCount(INS, UINT32), INS_MemoryOperandIndexToOperandIndex(INS, UINT32);
USIZE INS_OperandElementSize(INS, UINT32);
BOOL INS_OperandIsMemory(INS, UINT32), INS_OperandIsAddressGenerator(INS, UINT32);
BOOL INS_OperandIsImmediate(INS, UINT32), INS_OperandIsBranchDisplacement(INS, UINT32);
BOOL INS_OperandIsImplicit(INS, UINT32), INS_OperandRead(INS, UINT32);
BOOL INS_OperandWritten(INS, UINT32);
REG INS_OperandReg(INS, UINT32), INS_OperandMemoryBaseReg(INS, UINT32);
REG INS_OperandMemoryIndexReg(INS, UINT32), INS_OperandMemorySegmentReg(INS, UINT32);
UINT32 INS_OperandMemoryScale(INS, UINT32);
ADDRDELTA INS_OperandMemoryDisplacement(INS, UINT32);
UINT64 INS_OperandImmediate(INS, UINT32);

VOID PIN_SetSyntaxIntel(), PIN_SetSyntaxATT(), PIN_SetSyntaxXED();
const CHAR *cotter_disassemble(INS), *cotter_opcode_name(UINT32), *cotter_category_name(UINT32);
const CHAR *cotter_extension_name(UINT32), *cotter_mnemonic(INS);
}

inline std::string INS_Disassemble(INS ins) { return cotter_disassemble(ins); }
inline std::string OPCODE_StringShort(UINT32 opcode) { return cotter_opcode_name(opcode); }
inline std::string CATEGORY_StringShort(UINT32 category) { return cotter_category_name(category); }
inline std::string EXTENSION_StringShort(UINT32 number) { return cotter_extension_name(number); }
inline std::string INS_Mnemonic(INS ins) { return cotter_mnemonic(ins); }
inline REG INS_XedExactMapToPinReg(UINT32 reg) { return cotter_register_from_xed(reg); }
inline RTN INS_Rtn(INS ins) { return RTN_FindByAddress(INS_Address(ins)); }
inline RTN TRACE_Rtn(TRACE trace) { return RTN_FindByAddress(TRACE_Address(trace)); }
inline BOOL BBL_HasFallThrough(BBL bbl) { return INS_HasFallThrough(BBL_InsTail(bbl)); }
inline BOOL TRACE_HasFallThrough(TRACE trace) { return BBL_HasFallThrough(TRACE_BblTail(trace)); }
inline ADDRINT INS_DirectBranchOrCallTargetAddress(INS ins) {
    return INS_DirectControlFlowTargetAddress(ins);
}
inline VOID GetNumberAndSizeOfMemAccesses(INS ins, int* count, int* size, int* indexSize) {
    *count = int(INS_MemoryOperandElementCount(ins, 0));
    *size = int(INS_MemoryOperandElementSize(ins, 0));
    *indexSize = int(xed_decoded_inst_get_attribute(INS_XedDec(ins), XED_ATTRIBUTE_DWORD_INDICES) ? 4 : 8);
}

// Tools see only the program's own code.
inline BOOL TRACE_Original(TRACE) { return TRUE; }
inline BOOL BBL_Original(BBL) { return TRUE; }
inline BOOL INS_IsOriginal(INS) { return TRUE; }
inline BOOL INS_IsAddedForFunctionReplacement(INS) { return FALSE; }
// 64-bit code has none.
inline BOOL INS_IsDirectFarJump(INS) { return FALSE; }

#define COTTER_FACT(name, test) inline BOOL INS_##name(INS ins) { return test; }
COTTER_FACT(IsValidForIpointAfter, INS_HasFallThrough(ins))
COTTER_FACT(IsDirectBranch, INS_IsBranch(ins) && INS_IsDirectControlFlow(ins))
COTTER_FACT(IsDirectCall, INS_IsCall(ins) && INS_IsDirectControlFlow(ins))
COTTER_FACT(IsIndirectControlFlow, INS_IsControlFlow(ins) && !INS_IsDirectControlFlow(ins))
COTTER_FACT(IsProcedureCall, INS_IsCall(ins) && !INS_IsPcMaterialization(ins))
COTTER_FACT(IsBranchOrCall, INS_IsControlFlow(ins))
COTTER_FACT(IsDirectBranchOrCall, INS_IsDirectControlFlow(ins))
COTTER_FACT(IsIndirectBranchOrCall, INS_IsIndirectControlFlow(ins))
COTTER_FACT(Stutters, INS_HasRealRep(ins))
COTTER_FACT(HasMemoryVector, INS_HasScatteredMemoryAccess(ins))
COTTER_FACT(hasKnownMemorySize, !INS_HasScatteredMemoryAccess(ins))
COTTER_FACT(SegmentPrefix, REG_valid(INS_SegmentRegPrefix(ins)))
COTTER_FACT(SegPrefixIsMemoryRead, INS_SegmentPrefix(ins) && INS_IsMemoryRead(ins))
COTTER_FACT(SegPrefixIsMemoryWrite, INS_SegmentPrefix(ins) && INS_IsMemoryWrite(ins))

#define COTTER_OPERAND_FACT(name, test) \
    inline BOOL INS_Operand##name(INS ins, UINT32 n) { return test; }
COTTER_OPERAND_FACT(IsReg, REG_valid(INS_OperandReg(ins, n)))
COTTER_OPERAND_FACT(IsSegmentReg, REG_is_seg(INS_OperandReg(ins, n)))
COTTER_OPERAND_FACT(IsFixedMemop, INS_OperandIsMemory(ins, n) && INS_OperandIsImplicit(ins, n))
COTTER_OPERAND_FACT(HasElements, INS_OperandElementCount(ins, n) > 1)
COTTER_OPERAND_FACT(ReadOnly, INS_OperandRead(ins, n) && !INS_OperandWritten(ins, n))
COTTER_OPERAND_FACT(WrittenOnly, !INS_OperandRead(ins, n) && INS_OperandWritten(ins, n))
COTTER_OPERAND_FACT(ReadAndWritten, INS_OperandRead(ins, n) && INS_OperandWritten(ins, n))
inline UINT32 INS_OperandSize(INS ins, UINT32 n) { return INS_OperandWidth(ins, n) / 8; }
