// Facts about registers, sets of them, and contexts.

inline REG REG_INVALID() { return REG_INVALID_; }
inline REG REG_AppFlags() { return REG_GFLAGS; }
inline REG REG_IdentityCopy(REG reg) { return reg; }
inline REG& operator++(REG& reg) { return reg = REG(reg + 1); }
inline REG operator++(REG& reg, int) { return REG(++reg - 1); }
inline REG operator--(REG& reg, int) { return REG((reg = REG(reg - 1)) + 1); }

extern "C" {
UINT32 REG_Size(REG);
REGWIDTH REG_Width(REG);
REG REG_FullRegName(REG), REG_corresponding_ymm_reg(REG), REG_corresponding_zmm_reg(REG);
REG REG_LastSupportedXmm(), REG_LastSupportedYmm(), REG_LastSupportedZmm();
REG PIN_ClaimToolRegister();
BOOL REG_valid_for_iarg_reg_value(REG), REG_is_Upper8(REG);
UINT16 REG_ConvertX87AbridgedTagToFull(const FXSAVE*);
UINT8 REG_ConvertX87FullTagToAbridged(UINT16);
const CHAR* cotter_register_name(REG);
}
inline std::string REG_StringShort(REG reg) { return cotter_register_name(reg); }

#define COTTER_KIND(name, test) inline BOOL REG_##name(REG reg) { return test; }
#define COTTER_RANGE(name, first, last) COTTER_KIND(name, REG_##first <= reg && reg <= REG_##last)
COTTER_KIND(valid, reg != REG_INVALID_)
COTTER_RANGE(is_reg, RBASE, PIN_LAST)
COTTER_RANGE(is_gr, GR_BASE, GR_LAST)
#ifdef TARGET_IA32
COTTER_KIND(is_gr64, ((void)reg, false))
COTTER_KIND(is_avx512_hi16_xmm, ((void)reg, false))
COTTER_KIND(is_avx512_hi16_ymm, ((void)reg, false))
COTTER_KIND(is_tmm, ((void)reg, false))
#else
COTTER_RANGE(is_gr64, GR_BASE, GR_LAST)
COTTER_RANGE(is_avx512_hi16_xmm, XMM16, XMM31)
COTTER_RANGE(is_avx512_hi16_ymm, YMM16, YMM31)
COTTER_RANGE(is_tmm, TMM_FIRST, TMM_LAST)
#endif
COTTER_RANGE(is_seg, SEG_BASE, SEG_LAST)
COTTER_RANGE(is_gs_or_fs, SEG_FS, SEG_GS)
COTTER_RANGE(is_seg_base, SEG_GS_BASE, SEG_FS_BASE)
COTTER_RANGE(is_mm, MM_BASE, MM_LAST)
COTTER_RANGE(is_xmm, XMM_BASE, XMM_LAST)
COTTER_RANGE(is_ymm, YMM_BASE, YMM_LAST)
COTTER_RANGE(is_zmm, ZMM_BASE, ZMM_LAST)
COTTER_RANGE(is_xmm_ymm_zmm, XMM_BASE, ZMM_LAST)
COTTER_RANGE(is_any_vector_reg, XMM_BASE, ZMM_LAST)
COTTER_RANGE(is_k_mask, K_BASE, K_LAST)
COTTER_RANGE(is_any_mask, K_BASE, K_LAST)
COTTER_RANGE(is_st, ST_BASE, ST_LAST)
COTTER_RANGE(is_machine, MACHINE_BASE, MACHINE_LAST)
COTTER_RANGE(is_application, APPLICATION_BASE, APPLICATION_LAST)
COTTER_RANGE(is_pin, PIN_BASE, PIN_LAST)
COTTER_RANGE(is_buffer, BUF_BASE0, BUF_LAST)
COTTER_RANGE(is_inst_scratch, INST_SCRATCH_BASE, INST_SCRATCH_LAST)
COTTER_RANGE(is_fr_for_get_context, FPSTATUS_BASE, FPSTATUS_LAST)
COTTER_KIND(is_in_X87, REG_is_mm(reg) || REG_is_st(reg) || REG_is_fr_for_get_context(reg))
COTTER_KIND(is_mxcsr, reg == REG_MXCSR)
COTTER_KIND(is_any_mxcsr, reg == REG_MXCSR)
COTTER_KIND(is_pseudo, reg == REG_ORIG_GAX)
COTTER_KIND(is_br, ((void)reg, false))
COTTER_KIND(is_fr, REG_is_xmm_ymm_zmm(reg) || REG_is_st(reg) || REG_is_fr_for_get_context(reg) ||
                       reg == REG_X87 || reg == REG_MXCSR || reg == REG_MXCSRMASK)
COTTER_KIND(is_gr32, REG_is_gr(REG_FullRegName(reg)) && REG_Size(reg) == 4)
COTTER_KIND(is_gr16, REG_is_gr(REG_FullRegName(reg)) && REG_Size(reg) == 2)
COTTER_KIND(is_gr8, REG_is_gr(REG_FullRegName(reg)) && REG_Size(reg) == 1)
COTTER_KIND(is_gr_type, REG_is_gr(reg) || REG_is_inst_scratch(reg))
COTTER_KIND(is_partialreg, REG_FullRegName(reg) != reg)
COTTER_KIND(is_Half16, REG_is_partialreg(reg) && REG_Size(reg) == 2)
COTTER_KIND(is_Half32, REG_is_partialreg(reg) && REG_Size(reg) == 4)
COTTER_KIND(is_Any8, REG_is_gr8(reg))
COTTER_KIND(is_Lower8, REG_is_gr8(reg) && !REG_is_Upper8(reg))
COTTER_KIND(is_stackptr_type, reg == REG_STACK_PTR)
COTTER_KIND(is_flags, reg == REG_GFLAGS)
COTTER_KIND(is_flags_type, reg == REG_GFLAGS)
COTTER_KIND(is_flags_any_size_type, REG_FullRegName(reg) == REG_GFLAGS)
COTTER_KIND(is_status_flags, reg == REG_STATUS_FLAGS)
COTTER_KIND(is_status_flags_type, reg == REG_STATUS_FLAGS)
COTTER_KIND(is_app_status_flags_type, reg == REG_STATUS_FLAGS)
COTTER_KIND(is_df_flag, reg == REG_DF_FLAG)
COTTER_KIND(is_df_flag_type, reg == REG_DF_FLAG)
COTTER_KIND(is_app_df_flag_type, reg == REG_DF_FLAG)
COTTER_KIND(is_any_flags_type, REG_is_flags(reg) || REG_is_status_flags(reg) || REG_is_df_flag(reg))
COTTER_KIND(is_any_app_flags, REG_is_any_flags_type(reg))

struct REGSET {
    UINT64 _words[10];
    REGSET() : _words() {}
    BOOL Contains(REG reg) const { return _words[reg / 64] >> reg % 64 & 1; }
    VOID Insert(REG reg) { _words[reg / 64] |= 1ULL << reg % 64; }
    VOID Remove(REG reg) { _words[reg / 64] &= ~(1ULL << reg % 64); }
    VOID Clear() { *this = REGSET(); }
    BOOL operator==(const REGSET& it) const { return std::equal(_words, _words + 10, it._words); }
    BOOL operator!=(const REGSET& it) const { return !(*this == it); }
#define COTTER_SET_OPERATION(symbol, word) \
    REGSET& operator symbol##=(const REGSET& it) { \
        for (int at = 0; at < 10; at++) _words[at] word it._words[at]; \
        return *this; \
    } \
    REGSET operator symbol(const REGSET& it) const { return REGSET(*this) symbol##= it; }
    COTTER_SET_OPERATION(|, |=) COTTER_SET_OPERATION(&, &=) COTTER_SET_OPERATION(-, &= ~)
};
const REG REG_FirstInRegset = REG_RBASE, REG_LastInRegset = REG(REG_LAST - 1);
extern "C" {
REG REGSET_PopNext(REGSET&);
UINT32 REGSET_PopCount(const REGSET&);
VOID REGSET_AddAll(REGSET&);
VOID cotter_context_registers(REGSET&);
}
inline BOOL REGSET_Contains(const REGSET& set, REG reg) { return set.Contains(reg); }
inline VOID REGSET_Insert(REGSET& set, REG reg) { set.Insert(reg); }
inline VOID REGSET_Remove(REGSET& set, REG reg) { set.Remove(reg); }
inline VOID REGSET_Clear(REGSET& set) { set = REGSET(); }
inline BOOL REGSET_PopCountIsZero(const REGSET& set) { return REGSET_PopCount(set) == 0; }
inline std::string REGSET_StringShort(REGSET set) {
    std::string text = "{";
    while (REG reg = REGSET_PopNext(set)) text += " " + REG_StringShort(reg);
    return text + " }";
}
inline REGSET PIN_GetFullContextRegsSet() {
    REGSET set;
    cotter_context_registers(set);
    return set;
}

extern "C" {
BOOL PIN_SupportsProcessorState(PROCESSOR_STATE), PIN_IsAmxActive(THREADID);
BOOL PIN_ContextContainsState(const CONTEXT*, PROCESSOR_STATE);
ADDRINT PIN_GetContextReg(const CONTEXT*, REG);
VOID PIN_SetContextReg(CONTEXT*, REG, ADDRINT);
VOID PIN_GetContextRegval(const CONTEXT*, REG, UINT8*);
VOID PIN_SetContextRegval(CONTEXT*, REG, const UINT8*);
VOID PIN_GetContextFPState(const CONTEXT*, FPSTATE*);
VOID PIN_SetContextFPState(CONTEXT*, const FPSTATE*);
VOID PIN_GetContextFXSave(const CONTEXT*, FXSAVE*);
VOID PIN_SetContextFXSave(CONTEXT*, const FXSAVE*);
VOID PIN_SaveContext(const CONTEXT*, CONTEXT*);
NORETURN VOID PIN_ExecuteAt(const CONTEXT*);
INT PIN_Backtrace(const CONTEXT*, VOID** addresses, INT room);
INT PIN_GetInitialContextForUnwind(const CONTEXT*, VOID* unwindContext);
ADDRINT PIN_GetPhysicalContextReg(const PHYSICAL_CONTEXT*, REG);
VOID PIN_SetPhysicalContextReg(PHYSICAL_CONTEXT*, REG, ADDRINT);
VOID PIN_GetPhysicalContextFPState(const PHYSICAL_CONTEXT*, VOID*);
VOID PIN_SetPhysicalContextFPState(PHYSICAL_CONTEXT*, const VOID*);
}

#ifndef TARGET_IA32
// These read the memory that `sttilecfg` writes.
inline UINT8 TileCfg_GetPaletteID(UINT8* configuration) { return configuration[0]; }
inline UINT32 TileCfg_GetTileRows(UINT8* configuration, REG tile) {
    return configuration[48 + tile - REG_TMM0];
}
inline UINT32 TileCfg_GetTileBytesPerRow(UINT8* configuration, REG tile) {
    const UINT8* field = configuration + 16 + 2 * (tile - REG_TMM0);
    return UINT32(field[0] | field[1] << 8);
}
#endif
