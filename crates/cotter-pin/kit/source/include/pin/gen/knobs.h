// A tool's switches. Cotter reads the command line, and hands each knob its text.

class KNOB_BASE;
extern "C" {
VOID cotter_knob_add(KNOB_BASE*, VOID (*set)(KNOB_BASE*, const CHAR*), KNOB_MODE, BOOL isFlag,
                     const CHAR* family, const CHAR* name, const CHAR* value, const CHAR* purpose);
VOID cotter_knob_remove(KNOB_BASE*), cotter_knob_check();
VOID cotter_knob_enable(const CHAR* name, BOOL isFamily, BOOL isEnabled);
KNOB_BASE* cotter_knob_find(const CHAR* name, BOOL isFamily, BOOL mustBeEnabled);
UINT32 cotter_knob_count();
const CHAR* cotter_knob_summary();
BOOL cotter_parse_flag(const CHAR*);
}

struct ADDRESS_RANGE {
    ADDRINT _low, _high;
    ADDRESS_RANGE(ADDRINT low = 0, ADDRINT high = 0) : _low(low), _high(high) {}
    std::string String() const { return hexstr(_low) + ":" + hexstr(_high); }
    BOOL Valid() const { return _low < _high; }
    ADDRINT Size() const { return _high - _low; }
};

class KNOB_BASE {
  public:
    KNOB_BASE(KNOB_MODE mode, const std::string& family, const std::string& name,
              const std::string& value, const std::string& purpose, BOOL isFlag)
        : _mode(mode), _family(family.substr(0, family.find(':', family.find(':') + 1))),
          _name(name), _isSet(false) {
        cotter_knob_add(this, Set, mode, isFlag, family.c_str(), name.c_str(), value.c_str(),
                        purpose.c_str());
    }
    virtual ~KNOB_BASE() { cotter_knob_remove(this); }
    virtual BOOL AddValue(const std::string&) = 0;
    virtual UINT32 NumberOfValues() const = 0;
    virtual const std::string& ValueString(UINT32) const = 0;

    KNOB_MODE Mode() const { return _mode; }
    const std::string& Family() const { return _family; }
    const std::string& Name() const { return _name; }
    std::string Cmd() const { return "-" + _name; }
    BOOL Enabled() const { return FindEnabledKnob(_name) == this; }
    int Compare(const KNOB_BASE& other) const {
        return _family == other._family ? _name.compare(other._name) : _family.compare(other._family);
    }
    BOOL SetByUser() const { return _isSet; }
    VOID TurnOnSetByUser() { _isSet = true; }

    static std::string StringKnobSummary() { return cotter_knob_summary(); }
    static std::string StringLongAll() { return cotter_knob_summary(); }
    static VOID CheckAllKnobs(BOOL = FALSE) { cotter_knob_check(); }
    static UINT32 NumberOfKnobs() { return cotter_knob_count(); }
    static VOID EnableKnob(const std::string& it) { cotter_knob_enable(it.c_str(), false, true); }
    static VOID DisableKnob(const std::string& it) { cotter_knob_enable(it.c_str(), false, false); }
    static VOID EnableKnobFamily(const std::string& it) { cotter_knob_enable(it.c_str(), 1, 1); }
    static VOID DisableKnobFamily(const std::string& it) { cotter_knob_enable(it.c_str(), 1, 0); }
    static KNOB_BASE* FindKnob(const std::string& it) { return cotter_knob_find(it.c_str(), 0, 0); }
    static KNOB_BASE* FindFamily(const std::string& it) { return cotter_knob_find(it.c_str(), 1, 0); }
    static KNOB_BASE* FindEnabledKnob(const std::string& it) {
        return cotter_knob_find(it.c_str(), false, true);
    }

  private:
    static VOID Set(KNOB_BASE* knob, const CHAR* text) {
        knob->AddValue(text);
        knob->TurnOnSetByUser();
    }
    KNOB_MODE _mode;
    std::string _family, _name;
    BOOL _isSet;
};

template <class T> struct KNOBVALUE {
    static T FromString(const std::string& text) {
        return T(cotter_parse_integer(text.c_str(), 8 * sizeof(T)));
    }
    static VOID Accumulate(T& total, const T& more) { total = T(total + more); }
    T _value;
    std::string _text;
};
template <> inline BOOL KNOBVALUE<BOOL>::FromString(const std::string& text) {
    return cotter_parse_flag(text.c_str());
}
template <> inline FLT32 KNOBVALUE<FLT32>::FromString(const std::string& text) {
    return FLT32(FLT64FromString(text));
}
template <> inline FLT64 KNOBVALUE<FLT64>::FromString(const std::string& text) {
    return FLT64FromString(text);
}
template <> inline std::string KNOBVALUE<std::string>::FromString(const std::string& text) {
    return text;
}
template <> inline ADDRESS_RANGE KNOBVALUE<ADDRESS_RANGE>::FromString(const std::string& text) {
    if (text.empty()) return ADDRESS_RANGE();
    const size_t colon = text.find(':');
    if (colon == text.npos) PIN_ERROR("expected an address range LOW:HIGH, not " + text);
    return {AddrintFromString(text.substr(0, colon)), AddrintFromString(text.substr(colon + 1))};
}
template <>
inline VOID KNOBVALUE<ADDRESS_RANGE>::Accumulate(ADDRESS_RANGE&, const ADDRESS_RANGE&) {
    PIN_ERROR("address ranges cannot be accumulated");
}

template <class T> class KNOB : public KNOB_BASE {
  public:
    KNOB(KNOB_MODE mode, const std::string& family, const std::string& name,
         const std::string& value, const std::string& purpose, const std::string& prefix = "")
        : KNOB_BASE(mode, family, prefix + name, value, purpose, std::is_same<T, BOOL>::value),
          _first(), _count(mode != KNOB_MODE_APPEND) {
        if (!value.empty()) _first = {KNOBVALUE<T>::FromString(value), value};
    }
    BOOL AddValue(const std::string& text) override {
        const KNOBVALUE<T> next = {KNOBVALUE<T>::FromString(text), text};
        if (Mode() == KNOB_MODE_ACCUMULATE) KNOBVALUE<T>::Accumulate(_first._value, next._value);
        else if (Mode() == KNOB_MODE_APPEND && _count++ > 0) _rest.push_back(next);
        else _first = next;
        return TRUE;
    }
    UINT32 NumberOfValues() const override { return _count; }
    const T& Value() const { return _first._value; }
    const T& Value(UINT32 index) const { return At(index)._value; }
    const std::string& ValueString() const { return _first._text; }
    const std::string& ValueString(UINT32 index) const override { return At(index)._text; }
    operator T() const { return _first._value; }

  private:
    const KNOBVALUE<T>& At(UINT32 index) const {
        if (index > _rest.size()) PIN_ERROR(Cmd() + " has no value number " + decstr(index));
        return index ? _rest[index - 1] : _first;
    }
    KNOBVALUE<T> _first;
    std::vector<KNOBVALUE<T> > _rest;
    UINT32 _count;
};

struct KNOB_COMMENT : KNOB<BOOL> {
    KNOB_COMMENT(const std::string& family, const std::string& purpose)
        : KNOB<BOOL>(KNOB_MODE_COMMENT, family, "", "", purpose) {}
};
