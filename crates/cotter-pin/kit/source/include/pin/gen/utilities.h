// Numbers, strings and addresses.

extern "C" {
UINT64 cotter_parse_integer(const CHAR*, UINT32 bits), cotter_convert_integer(const CHAR*, UINT32 bits);
FLT64 cotter_parse_float(const CHAR*);
const CHAR* cotter_format_float(FLT64, UINT32 precision);
const CHAR* cotter_format_integer(UINT64, BOOL isSigned, UINT32 radix, BOOL isGrouped);
const CHAR* cotter_reformat(const CHAR*, const CHAR* prefix, UINT32 minimum, UINT32 maximum);
}

inline std::string ljstr(const std::string& text, UINT32 width, CHAR padding = ' ') {
    return text + std::string(width > text.size() ? width - text.size() : 0, padding);
}
inline std::string StringString(const std::string& text, UINT32 width = 0, CHAR padding = ' ') {
    return std::string(width > text.size() ? width - text.size() : 0, padding) + text;
}
inline std::string StringDec(UINT64 value, UINT32 width, CHAR padding) {
    return StringString(cotter_format_integer(value, false, 10, false), width, padding);
}
inline std::string StringDecSigned(INT64 value, UINT32 width, CHAR padding) {
    return StringString(cotter_format_integer(value, true, 10, false), width, padding);
}
inline std::string StringBignum(INT64 value, UINT32 width = 0, CHAR padding = ' ') {
    return StringString(cotter_format_integer(value, true, 10, true), width, padding);
}
inline std::string StringInt(UINT64 value, UINT32 width = 0, CHAR padding = ' ') {
    return StringDec(value, width, padding);
}
inline std::string StringHex32(UINT32 value, UINT32 width, BOOL hasPrefix) {
    const std::string digits = cotter_format_integer(value, false, 16, false);
    return (hasPrefix ? "0x" : "") + StringString(digits, width, '0');
}
inline std::string StringHex(UINT32 value, UINT32 width, BOOL hasPrefix = TRUE) {
    return StringHex32(value, width, hasPrefix);
}
inline std::string StringFlt(FLT64 value, UINT32 precision, UINT32 width) {
    return StringString(cotter_format_float(value, precision), width);
}
inline std::string StringFromUint64(UINT64 value) {
    return StringHex(UINT32(value >> 32), 8) + StringHex(UINT32(value), 8, FALSE);
}
inline std::string StringFromAddrint(ADDRINT value) { return StringFromUint64(value); }
inline std::string StringBool(BOOL value) { return value ? "T" : "F"; }
inline std::string StringTri(TRI it) { return it == TRI_MAYBE ? "M" : StringBool(it == TRI_YES); }
inline std::string ptrstr(const VOID* pointer) { return StringFromAddrint(ADDRINT(pointer)); }
inline std::string fltstr(FLT64 value, UINT32 precision = 0, UINT32 width = 0) {
    return StringFlt(value, precision, width);
}

#define COTTER_FORMATS(SIGNED, UNSIGNED, hexadecimal) \
    inline std::string decstr(SIGNED it, UINT32 w = 0) { return StringDecSigned(it, w, ' '); } \
    inline std::string decstr(UNSIGNED it, UINT32 w = 0) { return StringDec(it, w, ' '); } \
    inline std::string hexstr(UNSIGNED it, UINT32 w = 0) { return hexadecimal; } \
    inline std::string hexstr(SIGNED it, UINT32 w = 0) { return hexstr((UNSIGNED)it, w); }
COTTER_FORMATS(INT16, UINT16, StringHex(it, w))
COTTER_FORMATS(INT32, UINT32, StringHex(it, w))
COTTER_FORMATS(INT64, UINT64, StringHex(UINT32(it >> 32), w) + StringHex(UINT32(it), 8, FALSE))
COTTER_FORMATS(long long, unsigned long long, hexstr(UINT64(it), w))
inline std::string hexstr(const VOID* it, UINT32 width = 0) { return hexstr(UINT64(it), width); }

struct DECSTR {
    UINT32 _w;
    DECSTR(UINT32 width = 0) : _w(width) {}
    template <class T> std::string operator()(const T& it) const { return decstr(it, _w); }
};
struct HEXSTR {
    UINT32 _w;
    HEXSTR(UINT32 width = 0) : _w(width) {}
    template <class T> std::string operator()(const T& it) const { return hexstr(it, _w); }
};
struct FLTSTR {
    UINT32 _p, _w;
    FLTSTR(UINT32 precision = 0, UINT32 width = 0) : _p(precision), _w(width) {}
    template <class T> std::string operator()(const T& it) const { return fltstr(it, _p, _w); }
};

#define COTTER_PARSER(TYPE, name) \
    inline TYPE name(const std::string& text) { \
        return TYPE(cotter_convert_integer(text.c_str(), 8 * sizeof(TYPE))); \
    }
COTTER_PARSER(INT32, Int32FromString)
COTTER_PARSER(UINT32, Uint32FromString)
COTTER_PARSER(INT64, Int64FromString)
COTTER_PARSER(UINT64, Uint64FromString)
COTTER_PARSER(ADDRINT, AddrintFromString)
inline FLT64 FLT64FromString(const std::string& text) { return cotter_parse_float(text.c_str()); }

inline BOOL CharIsSpace(CHAR it) { return isspace(static_cast<unsigned char>(it)); }
inline CHAR CharToUpper(CHAR it) { return CHAR(toupper(static_cast<unsigned char>(it))); }
inline INT CharToHexDigit(CHAR it) {
    if (!isxdigit(static_cast<unsigned char>(it))) return -1;
    return it <= '9' ? it - '0' : CharToUpper(it) - 'A' + 10;
}
inline std::string Reformat(const std::string& text, const std::string& prefix, UINT32 minimum,
                            UINT32 maximum) {
    return cotter_reformat(text.c_str(), prefix.c_str(), minimum, maximum);
}
inline std::string Joinpath(const std::string& a, const std::string& b) { return a + "/" + b; }

// The next line that is neither empty nor a comment.
inline std::string ReadLine(std::istream& input, UINT32* lineNumber) {
    for (std::string line; std::getline(input, line);) {
        ++*lineNumber;
        const size_t start = line.find_first_not_of(" \t\r");
        if (start != line.npos && line[start] != '#') return line.substr(start);
    }
    return "";
}
inline UINT32 Tokenize(const std::string& line, std::string* words, UINT32 room) {
    std::istringstream input(line);
    UINT32 count = 0;
    while (count < room && input >> words[count]) count++;
    return count;
}

inline UINT32 BitCount(ADDRINT value) { return UINT32(__builtin_popcountl(value)); }
inline VOID* Addrint2VoidStar(ADDRINT address) { return reinterpret_cast<VOID*>(address); }
inline ADDRINT VoidStar2Addrint(const VOID* pointer) { return reinterpret_cast<ADDRINT>(pointer); }
template <class T> T RoundDown(T it, size_t unit) { return unit ? T(UINT64(it) / unit * unit) : it; }
template <class T> T RoundUp(T it, size_t unit) {
    return unit ? T(RoundDown(UINT64(it) + unit - 1, unit)) : it;
}
inline ADDRINT GetPageOfAddr(ADDRINT address) { return RoundDown(address, 4096); }
inline const VOID* GetSp() { return __builtin_frame_address(0); }
inline size_t PtrDiff(const VOID* a, const VOID* b) { return size_t(a) - size_t(b); }
template <class T = VOID> T* PtrAtOffset(VOID* it, size_t by) { return (T*)(size_t(it) + by); }
template <class T = VOID> const T* PtrAtOffset(const VOID* it, size_t by) {
    return (const T*)(size_t(it) + by);
}

class MemRange {
  public:
    MemRange(ADDRINT base = 0, size_t size = 0) : _base(base), _size(size) {}
    MemRange(VOID* base, size_t size) : _base(ADDRINT(base)), _size(size) {}
    MemRange(VOID* base, VOID* end) : _base(ADDRINT(base)), _size(PtrDiff(end, base)) {}
    BOOL operator==(const MemRange& it) const { return _base == it._base && _size == it._size; }
    BOOL operator!=(const MemRange& it) const { return !(*this == it); }
    VOID* Base() const { return Addrint2VoidStar(_base); }
    VOID* End() const { return Addrint2VoidStar(_base + _size); }
    VOID* Last() const { return Addrint2VoidStar(_base + _size - 1); }
    size_t Size() const { return _size; }
    MemRange& Base(VOID* base) { return *this = MemRange(base, _size); }
    MemRange& Size(size_t size) { return *this = MemRange(_base, size); }
    BOOL IsEmpty() const { return _size == 0; }
    BOOL Contains(const VOID* it) const { return ADDRINT(it) - _base < _size; }
    BOOL Contains(const MemRange& it) const { return Contains(it.Base()) && Contains(it.Last()); }
    BOOL Intersects(const MemRange& it) const { return Contains(it.Base()) || it.Contains(Base()); }

  private:
    ADDRINT _base;
    size_t _size;
};
inline MemRange MemPageRange(ADDRINT address) { return MemRange(GetPageOfAddr(address), 4096); }
inline MemRange MemPageRange(const VOID* pointer) { return MemPageRange(ADDRINT(pointer)); }
