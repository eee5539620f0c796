// A model of one level of cache.
#ifndef PIN_CACHE_H
#define PIN_CACHE_H

#include "pin.H"

#define KILO 1024
#define MEGA (KILO * KILO)
#define GIGA (KILO * MEGA)

// The tool defines CACHE_STATS, the type of the counts, before it includes this.

inline bool IsPower2(UINT32 n) { return __builtin_popcount(n) <= 1; }
inline INT32 FloorLog2(UINT32 n) { return n ? 31 - __builtin_clz(n) : -1; }
inline INT32 CeilLog2(UINT32 n) { return FloorLog2(n - 1) + 1; }

struct CACHE_TAG {
    ADDRINT _line;
    CACHE_TAG(ADDRINT line = 0) : _line(line) {}
    operator ADDRINT() const { return _line; }
};

namespace CACHE_SET {
template <UINT32 MAX_WAYS = 4> class ROUND_ROBIN {
  public:
    ROUND_ROBIN(UINT32 ways = MAX_WAYS) { SetAssociativity(ways); }
    VOID SetAssociativity(UINT32 ways) {
        ASSERTX(0 < ways && ways <= MAX_WAYS);
        _ways = ways;
        _victim = 0;
    }
    UINT32 GetAssociativity(UINT32 = 0) const { return _ways; }
    UINT32 Find(CACHE_TAG tag) const {
        for (UINT32 way = 0; way < _ways; way++)
            if (_tags[way] == tag) return true;
        return false;
    }
    VOID Replace(CACHE_TAG tag) {
        _tags[_victim] = tag;
        _victim = _victim + 1 == _ways ? 0 : _victim + 1;
    }
    VOID Flush() { *this = ROUND_ROBIN(_ways); }

  private:
    CACHE_TAG _tags[MAX_WAYS];
    UINT32 _ways, _victim;
};
typedef ROUND_ROBIN<1> DIRECT_MAPPED;
}

namespace CACHE_ALLOC {
enum STORE_ALLOCATION { STORE_ALLOCATE, STORE_NO_ALLOCATE };
}

class CACHE_BASE {
  public:
    enum ACCESS_TYPE { ACCESS_TYPE_LOAD, ACCESS_TYPE_STORE, ACCESS_TYPE_NUM };

    CACHE_BASE(const std::string& name, UINT32 size, UINT32 lineSize, UINT32 ways)
        : _name(name), _size(size), _lineBits(FloorLog2(lineSize)), _ways(ways),
          _setCount(size / lineSize / ways) {
        ASSERTX(IsPower2(lineSize) && _setCount > 0 && IsPower2(_setCount));
    }
    UINT32 CacheSize() const { return _size; }
    UINT32 LineSize() const { return 1U << _lineBits; }
    UINT32 Associativity() const { return _ways; }
    CACHE_STATS Hits(ACCESS_TYPE type) const { return _access[type][true]; }
    CACHE_STATS Misses(ACCESS_TYPE type) const { return _access[type][false]; }
    CACHE_STATS Accesses(ACCESS_TYPE type) const { return Hits(type) + Misses(type); }
    CACHE_STATS Hits() const { return Hits(ACCESS_TYPE_LOAD) + Hits(ACCESS_TYPE_STORE); }
    CACHE_STATS Misses() const { return Misses(ACCESS_TYPE_LOAD) + Misses(ACCESS_TYPE_STORE); }
    CACHE_STATS Accesses() const { return Hits() + Misses(); }
    CACHE_STATS Flushes() const { return _flushes; }
    CACHE_STATS Resets() const { return _resets; }
    VOID SplitAddress(ADDRINT address, CACHE_TAG& tag, UINT32& set) const {
        tag = address >> _lineBits;
        set = tag & (_setCount - 1);
    }
    VOID SplitAddress(ADDRINT address, CACHE_TAG& tag, UINT32& set, UINT32& offset) const {
        SplitAddress(address, tag, set);
        offset = address % LineSize();
    }
    std::ostream& StatsLong(std::ostream& out) const {
        out << _name << ":\n";
        Summarize(out, "Load", Hits(ACCESS_TYPE_LOAD), Misses(ACCESS_TYPE_LOAD));
        Summarize(out, "Store", Hits(ACCESS_TYPE_STORE), Misses(ACCESS_TYPE_STORE));
        Summarize(out, "Total", Hits(), Misses());
        return out << Row("Flushes:", decstr(_flushes)) << Row("Stat Resets:", decstr(_resets));
    }

  protected:
    UINT32 NumSets() const { return _setCount; }
    CACHE_STATS _access[ACCESS_TYPE_NUM][2] = {}, _flushes = 0, _resets = 0;

  private:
    static std::string Row(const std::string& label, const std::string& value) {
        return ljstr(label, 19) + StringString(value, 10) + "\n";
    }
    static VOID Summarize(std::ostream& out, const std::string& kind, UINT64 hits, UINT64 misses) {
        out << Row(kind + " Hits:", decstr(hits)) << Row(kind + " Misses:", decstr(misses))
            << Row(kind + " Accesses:", decstr(hits + misses))
            << Row(kind + " Miss Rate:", fltstr(100.0 * misses / (hits + misses), 2) + "%") << "\n";
    }
    std::string _name;
    UINT32 _size, _lineBits, _ways, _setCount;
};

inline std::ostream& operator<<(std::ostream& out, const CACHE_BASE& cache) {
    return cache.StatsLong(out);
}

template <class SET, UINT32 MAX_SETS, UINT32 ALLOCATION> class CACHE : public CACHE_BASE {
  public:
    CACHE(const std::string& name, UINT32 size, UINT32 lineSize, UINT32 ways)
        : CACHE_BASE(name, size, lineSize, ways) {
        ASSERTX(NumSets() <= MAX_SETS);
        for (SET& set : _sets) set.SetAssociativity(ways);
    }
    // It counts once, and as a hit only if every line that it touches is there.
    bool Access(ADDRINT address, UINT32 size, ACCESS_TYPE type) {
        bool hits = Touch(address, type);
        for (ADDRINT at = (address | (LineSize() - 1)) + 1; at < address + size; at += LineSize())
            hits &= Touch(at, type);
        _access[type][hits]++;
        return hits;
    }
    bool AccessSingleLine(ADDRINT address, ACCESS_TYPE type) { return Access(address, 0, type); }
    VOID Flush() {
        for (SET& set : _sets) set.Flush();
        _flushes++;
    }
    VOID ResetStats() {
        std::memset(_access, 0, sizeof _access);
        _resets++;
    }

  private:
    bool Touch(ADDRINT address, ACCESS_TYPE type) {
        CACHE_TAG tag;
        UINT32 index;
        SplitAddress(address, tag, index);
        if (_sets[index].Find(tag)) return true;
        if (type == ACCESS_TYPE_LOAD || ALLOCATION == CACHE_ALLOC::STORE_ALLOCATE)
            _sets[index].Replace(tag);
        return false;
    }
    SET _sets[MAX_SETS];
};

#define CACHE_DIRECT_MAPPED(sets, allocation) CACHE<CACHE_SET::DIRECT_MAPPED, sets, allocation>
#define CACHE_ROUND_ROBIN(sets, ways, allocation) \
    CACHE<CACHE_SET::ROUND_ROBIN<ways>, sets, allocation>

#endif
