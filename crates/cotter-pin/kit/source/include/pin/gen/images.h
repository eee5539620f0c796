// Images, sections, routines and symbols.

extern "C" {
IMG APP_ImgHead(), APP_ImgTail(), IMG_Next(IMG), IMG_Prev(IMG);
IMG IMG_FindImgById(UINT32), IMG_FindByAddress(ADDRINT), cotter_image_open(const CHAR*);
VOID IMG_Close(IMG);
SEC IMG_SecHead(IMG), IMG_SecTail(IMG);
SYM IMG_RegsymHead(IMG);
ADDRINT IMG_EntryAddress(IMG), IMG_LoadOffset(IMG), IMG_LowAddress(IMG), IMG_HighAddress(IMG);
ADDRINT IMG_StartAddress(IMG), IMG_Gp(IMG);
ADDRINT IMG_RegionLowAddress(IMG, UINT32), IMG_RegionHighAddress(IMG, UINT32);
USIZE IMG_SizeMapped(IMG);
UINT32 IMG_NumRegions(IMG), IMG_Id(IMG);
IMG_TYPE IMG_Type(IMG);
BOOL IMG_IsMainExecutable(IMG), IMG_IsInterpreter(IMG), IMG_IsStaticExecutable(IMG);
BOOL IMG_IsVDSO(IMG), IMG_hasLinesData(IMG), IMG_HasProperty(IMG, IMG_PROPERTY);
VOID *IMG_DynamicRawData(IMG), *IMG_GetLoaderInfo(IMG);
IMG IMG_CreateAt(const CHAR* name, ADDRINT start, USIZE, ADDRINT loadOffset, BOOL isMain);
VOID IMG_ReplayImageLoad(IMG), IMG_ReplayImageUnload(IMG), IMG_SetLoaderInfo(IMG, VOID*);
VOID PIN_SetReplayMode(UINT32);

IMG SEC_Img(SEC);
SEC SEC_Next(SEC), SEC_Prev(SEC);
RTN SEC_RtnHead(SEC), SEC_RtnTail(SEC);
SEC_TYPE SEC_Type(SEC);
BOOL SEC_Mapped(SEC), SEC_IsReadable(SEC), SEC_IsWriteable(SEC), SEC_IsExecutable(SEC);
const VOID* SEC_Data(SEC);
ADDRINT SEC_Address(SEC);
USIZE SEC_Size(SEC);

SEC RTN_Sec(RTN);
SYM RTN_Sym(RTN);
RTN RTN_Next(RTN), RTN_Prev(RTN), RTN_FindByAddress(ADDRINT), RTN_FindByName(IMG, const CHAR*);
RTN RTN_IFuncResolver(RTN), RTN_IFuncImplementation(RTN);
RTN cotter_routine_create(ADDRINT, const CHAR*);
ADDRINT RTN_Address(RTN);
USIZE RTN_Range(RTN), RTN_Size(RTN);
BOOL RTN_IsArtificial(RTN);
VOID RTN_Open(RTN), RTN_Close(RTN);
INS RTN_InsHead(RTN), RTN_InsHeadOnly(RTN), RTN_InsTail(RTN);
UINT32 RTN_NumIns(RTN);

SYM SYM_Next(SYM), SYM_Prev(SYM);
BOOL SYM_Dynamic(SYM), SYM_GeneratedByPin(SYM), SYM_IFuncImplementation(SYM);
BOOL SYM_IFuncResolver(SYM);
ADDRINT SYM_Value(SYM), SYM_Address(SYM);
UINT32 SYM_Index(SYM);

BOOL PIN_InitSymbolsAlt(SYMBOL_INFO_MODE);
COTTER_NAME *cotter_image_name(IMG), *cotter_section_name(SEC), *cotter_routine_name(RTN);
COTTER_NAME* cotter_symbol_name(SYM);
const CHAR* cotter_undecorate(const CHAR*, UNDECORATION);
const CHAR* cotter_source_location(ADDRINT, INT32* column, INT32* line);
}

#define COTTER_HANDLE(TYPE) \
    inline TYPE TYPE##_Invalid() { return TYPE(); } \
    inline BOOL TYPE##_Valid(TYPE it) { return it.is_valid(); }
COTTER_HANDLE(IMG) COTTER_HANDLE(SEC) COTTER_HANDLE(RTN)
COTTER_HANDLE(SYM) COTTER_HANDLE(BBL) COTTER_HANDLE(INS)

inline const std::string& IMG_Name(IMG it) { return cotter_image_name(it)->String(); }
inline const std::string& SEC_Name(SEC it) { return cotter_section_name(it)->String(); }
inline const std::string& RTN_Name(RTN it) { return cotter_routine_name(it)->String(); }
inline const std::string& SYM_Name(SYM it) { return cotter_symbol_name(it)->String(); }
inline VOID PIN_InitSymbols() { PIN_InitSymbolsAlt(DEBUG_OR_EXPORT_SYMBOLS); }
inline IMG IMG_Open(const std::string& path) { return cotter_image_open(path.c_str()); }
inline ADDRINT IMG_Entry(IMG it) { return IMG_EntryAddress(it); }
inline UINT32 RTN_Id(RTN it) { return UINT32(it.index); }
inline INT32 RTN_No(RTN it) { return it.index; }
// Routines come only from files, never from a JIT compiler's profiling interface.
inline BOOL RTN_IsDynamic(RTN) { return FALSE; }
inline RTN RTN_CreateAt(ADDRINT address, const std::string& name) {
    return cotter_routine_create(address, name.c_str());
}
inline std::string RTN_FindNameByAddress(ADDRINT address) {
    const RTN routine = RTN_FindByAddress(address);
    return RTN_Valid(routine) ? cotter_routine_name(routine)->text : "";
}
inline std::string PIN_UndecorateSymbolName(const std::string& name, UNDECORATION style) {
    return cotter_undecorate(name.c_str(), style);
}
inline VOID PIN_GetSourceLocation(ADDRINT address, INT32* column, INT32* line, std::string* file) {
    const CHAR* path = cotter_source_location(address, column, line);
    if (file) *file = path;
}
