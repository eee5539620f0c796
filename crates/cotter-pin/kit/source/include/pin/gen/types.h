// Handles and plain data.

typedef UINT16 OPCODE;
typedef UINT32 THREADID, BUFFER_ID;
typedef UINT64 PIN_THREAD_UID;
typedef NATIVE_TID OS_THREAD_ID;
typedef NATIVE_PID OS_PROCESS_ID;
typedef INT32 TLS_KEY;
typedef void (*AFUNPTR)();
typedef VOID (*DESTRUCTFUN)(VOID*);
typedef VOID *CHILD_PROCESS, *PIN_CONFIGURATION_INFO;
typedef struct TRACE_CLASS* TRACE;
typedef struct PROTO_CLASS* PROTO;
typedef struct IARGLIST_CLASS* IARGLIST;
typedef struct CALLBACK_CLASS* PIN_CALLBACK;
struct PHYSICAL_CONTEXT;

const THREADID INVALID_THREADID = ~0U;
const PIN_THREAD_UID INVALID_PIN_THREAD_UID = ~0ULL;
const OS_THREAD_ID INVALID_OS_THREAD_ID = INVALID_NATIVE_TID;
const TLS_KEY INVALID_TLS_KEY = -1;
const BUFFER_ID BUFFER_ID_INVALID = 0;
const UINT32 MAX_CLIENT_TLS_KEYS = 64, PIN_MAX_THREADS = 8192, PIN_INFINITE_TIMEOUT = ~0U;
const UINT32 VSYSCALL_NR = 0xABCDDCBA, VARIABLE_MEMORY_REFERENCE_SIZE = ~0U;
#define PIN_CALLBACK_INVALID (static_cast<LEVEL_BASE::PIN_CALLBACK>(0))
#define PIN_FAST_ANALYSIS_CALL
#define PIN_GNU_COMPATIBLE
#define LOCALFUN static
#define LOCALVAR static
#define LOCALTYPE
#define LOCALCONST static const
#define GLOBALFUN extern
#define GLOBALVAR
#define GLOBALTYPE
#define GLOBALCONST const
#define MEMBERFUN
#define STATIC static
#ifndef MAX
#define MAX(a, b) (((a) > (b)) ? (a) : (b))
#define MIN(a, b) (((a) < (b)) ? (a) : (b))
#endif

template <int KIND> struct INDEX {
    INT32 index;
    BOOL operator==(INDEX other) const { return index == other.index; }
    BOOL operator!=(INDEX other) const { return index != other.index; }
    BOOL operator<(INDEX other) const { return index < other.index; }
    INT32 q() const { return index; }
    BOOL is_valid() const { return index > 0; }
    VOID invalidate() { index = 0; }
};
typedef INDEX<1> IMG;
typedef INDEX<2> SEC;
typedef INDEX<3> RTN;
typedef INDEX<4> SYM;
typedef INDEX<5> BBL;
typedef INDEX<6> INS;
// This completes the types, or clang would warn of each C function that returns one.
static_assert(sizeof(IMG) + sizeof(SEC) + sizeof(RTN) + sizeof(SYM) + sizeof(BBL) + sizeof(INS) == 24,
              "handles have 32 bits");

// A string that lasts. Cotter keeps the C++ copy for the tool once it has been made.
struct COTTER_NAME {
    const CHAR* text;
    std::string* copy;
    const std::string& String() {
        std::string* known = __atomic_load_n(&copy, __ATOMIC_ACQUIRE);
        if (!known) __atomic_store_n(&copy, known = new std::string(text), __ATOMIC_RELEASE);
        return *known;
    }
};

// Runs a statement with `list` as the arguments that follow `last`.
#define COTTER_WITH_LIST(last, ...) va_list list; va_start(list, last); __VA_ARGS__; va_end(list)

struct alignas(64) CONTEXT { UINT8 _opaque[4096]; };

#ifdef TARGET_IA32
const REGWIDTH REGWIDTH_NATIVE = REGWIDTH_32;
typedef UTIL::FXSAVE_IA32 FXSAVE;
#else
const REGWIDTH REGWIDTH_NATIVE = REGWIDTH_64;
typedef UTIL::FXSAVE_INTEL64_PROMOTED FXSAVE;
#endif
struct XSAVE_HEADER { UINT64 _xstate_bv, _xcomp_bv, _reserved[6]; };
const size_t VSTATE_PADDING = 128;
struct FPSTATE {
    FXSAVE fxsave_legacy;
    struct XSTATE { XSAVE_HEADER _extendedHeader; UINT8 _ymmUpper[16 * 16]; } _xstate;
    UINT8 _reserved[VSTATE_PADDING];
    struct VSTATE {
        UINT8 _bndRegs[64], _bndCSR[64];
        UINT64 _kmasks[8];
        UINT8 _zmmUpper[16 * 32], _zmms[16 * 64];
    } _vstate;
};
const size_t FPSTATE_SIZE = sizeof(FPSTATE), FPSTATE_ALIGNMENT = 64;
const ADDRINT TILE_SIZE_BYTES = 1024, TILECFG_SIZE_BYTES = 64, NUM_TILE_REGS = 8;
const ADDRINT NUM_TILE_AND_CFG_REGS = NUM_TILE_REGS + 1;
const ADDRINT NUM_PHYSICAL_REGS = REG_PHYSICAL_INTEGER_END - REG_PHYSICAL_INTEGER_BASE + 1;
const ADDRINT NUM_SCRATCH_REGS = REG_INST_SCRATCH_LAST - REG_INST_SCRATCH_BASE + 1;
const ADDRINT NUM_CONTEXT_REGS = REG_LAST_CONTEXT_REG + 1;

const UINT32 MAX_BYTES_PER_PIN_REG = 64, MAX_WORDS_PER_PIN_REG = 32, MAX_DWORDS_PER_PIN_REG = 16;
const UINT32 MAX_QWORDS_PER_PIN_REG = 8, MAX_FLOATS_PER_PIN_REG = 16, MAX_DOUBLES_PER_PIN_REG = 8;
union PIN_REGISTER {
    UINT8 byte[64];
    UINT16 word[32];
    UINT32 dword[16];
    UINT64 qword[8];
    INT8 s_byte[64];
    INT16 s_word[32];
    INT32 s_dword[16];
    INT64 s_qword[8];
    FLT32 flt[16];
    FLT64 dbl[8];
};

#define MAX_MULTI_MEMOPS 16
struct PIN_MEM_ACCESS_INFO {
    ADDRINT memoryAddress;
    PIN_MEMOP_ENUM memopType;
    UINT32 bytesAccessed;
    BOOL maskOn;
};
struct PIN_MULTI_MEM_ACCESS_INFO {
    UINT32 numberOfMemops;
    PIN_MEM_ACCESS_INFO memop[MAX_MULTI_MEMOPS];
};

class IMULTI_ELEMENT_OPERAND {
  public:
    BOOL IsMemory() const { return _isMemory; }
    BOOL IsRegister() const { return !_isMemory; }
    USIZE Size() const { return USIZE(_count) * _elementSize; }
    ADDRINT Address() const { return _addresses[0]; }
    UINT32 NumOfElements() const { return _count; }
    USIZE ElementSize(UINT32) const { return _elementSize; }
    ADDRINT ElementAddress(UINT32 index) const { return _addresses[index]; }
    UINT32 ElementOffset(UINT32 index) const { return index * _elementSize; }
    UINT32 ElementMaskValue(UINT32 index) const { return _mask >> index & 1; }
    PIN_OP_ELEMENT_ACCESS ElementAccessType(UINT32) const { return _access; }

  private:
    ADDRINT _addresses[64];
    UINT64 _mask;
    UINT32 _count, _elementSize;
    PIN_OP_ELEMENT_ACCESS _access;
    UINT32 _isMemory;
};

class ISCATTERED_MEMORY_REWRITE {
  public:
    UINT32 NumOfElements() const { return UINT32(_count); }
    VOID SetElementAddress(UINT32 index, ADDRINT address) {
        if (index < _count) _addresses[index] = address;
    }

  private:
    ADDRINT _addresses[16];
    UINT64 _count;
};

union PIN_MEM_TRANS_FLAGS {
    UINT32 data;
    struct { UINT32 isAtomic : 1, isRmw : 1, isPrefetch : 1, isFromPin : 1; } bits;
};
struct PIN_MEM_TRANS_INFO {
    ADDRINT addr, ip;
    size_t bytes;
    THREADID threadIndex;
    PIN_MEMOP_ENUM memOpType;
    PIN_MEM_TRANS_FLAGS flags;
};

struct LINUX_LOADER_IMAGE_INFO { ADDRINT lm, l_addr, l_ld; CHAR* name; };
struct CALL_APPLICATION_FUNCTION_PARAM { unsigned native : 1; };

// The types of a call of the program's. In a list of arguments, each is followed by its size.
template <class T> struct PARG_T {
    static const PARG_TYPE kind = std::is_signed<T>::value ? PARG_LONGLONG : PARG_ULONGLONG;
};
template <class T> struct PARG_T<T*> { static const PARG_TYPE kind = PARG_POINTER; };
template <> struct PARG_T<float> { static const PARG_TYPE kind = PARG_FLOAT; };
template <> struct PARG_T<double> { static const PARG_TYPE kind = PARG_DOUBLE; };
template <> struct PARG_T<void> { static const PARG_TYPE kind = PARG_VOID; };
template <class T> struct PARG_SIZE { static const size_t bytes = sizeof(T); };
template <> struct PARG_SIZE<void> { static const size_t bytes = 0; };
#define PIN_PARG(...) \
    +LEVEL_BASE::PARG_T<__VA_ARGS__>::kind, +LEVEL_BASE::PARG_SIZE<__VA_ARGS__>::bytes
#define PIN_PARG_ENUM(type) +LEVEL_BASE::PARG_ENUM, sizeof(type)
#define PIN_PARG_AGGREGATE(type) +LEVEL_BASE::PARG_AGGREGATE, sizeof(type)
#define PIN_PARG_END() +LEVEL_BASE::PARG_END, size_t(0)
