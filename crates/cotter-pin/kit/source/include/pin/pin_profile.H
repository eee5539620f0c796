// Counters for sparse keys, such as addresses, at dense indices.
#ifndef PIN_PROFILE_H
#define PIN_PROFILE_H

#include <deque>

#include "pin.H"

// Gives each key the next index, from 0.
template <class KEY, class INDEX> class COMPRESSOR {
  public:
    INDEX Map(KEY key) { return _map.insert({key, INDEX(_map.size())}).first->second; }
    VOID SetKeyName(const std::string& name) { _keyName = name; }

  protected:
    std::map<KEY, INDEX> _map;
    std::string _keyName;
};

template <class KEY, class INDEX, class COUNTER>
class COMPRESSOR_COUNTER : public COMPRESSOR<KEY, INDEX> {
  public:
    COMPRESSOR_COUNTER(UINT32 room = 8192) : _counters(room), _threshold() {}
    VOID SetCounterName(const std::string& name) { _counterName = name; }
    VOID SetThreshold(const COUNTER& threshold) { _threshold = threshold; }
    INDEX Map(KEY key) {
        const INDEX index = COMPRESSOR<KEY, INDEX>::Map(key);
        if (size_t(index) == _counters.size()) _counters.emplace_back();
        return index;
    }
    COUNTER& operator[](INDEX index) { return _counters[index]; }
    const COUNTER& operator[](INDEX index) const { return _counters[index]; }
    COUNTER& at(INDEX index) { return _counters.at(index); }
    const COUNTER& at(INDEX index) const { return _counters.at(index); }

    // The counters that have reached the threshold.
    std::string StringLong() const {
        std::string rows;
        UINT64 count = 0;
        for (const auto& entry : this->_map) {
            if (!(_threshold <= _counters[entry.second])) continue;
            rows += hexstr(entry.first, 8) + ": " + _counters[entry.second].str() + "\n";
            count++;
        }
        return "NumItems " + decstr(count) + "\nDATA:START\n#  counters\n# " + this->_keyName +
               ": " + _counterName + "\n" + rows + "DATA:END\n";
    }

  private:
    // A counter stays where it is as others are added.
    std::deque<COUNTER> _counters;
    std::string _counterName;
    COUNTER _threshold;
};

template <class NUMBER, UINT32 COUNT> class COUNTER_ARRAY {
  public:
    NUMBER& operator[](UINT32 index) { return _values[index]; }
    const NUMBER& operator[](UINT32 index) const { return _values[index]; }
    NUMBER& at(UINT32 index) { return assert(index < COUNT), _values[index]; }
    const NUMBER& at(UINT32 index) const { return assert(index < COUNT), _values[index]; }
    bool operator<=(const COUNTER_ARRAY& other) const {
        UINT32 index = 0;
        while (index < COUNT && _values[index] <= other[index]) index++;
        return index == COUNT;
    }
    bool operator==(const COUNTER_ARRAY& other) const { return *this <= other && other <= *this; }
    bool operator!=(const COUNTER_ARRAY& other) const { return !(*this == other); }
    std::string str() const {
        std::string text;
        for (const NUMBER& value : _values) text += " " + decstr(value, 12);
        return text.substr(1);
    }

  private:
    NUMBER _values[COUNT] = {};
};

#define PROFILE(count) COMPRESSOR_COUNTER<ADDRINT, UINT32, COUNTER_ARRAY<UINT32, count> >

#endif
