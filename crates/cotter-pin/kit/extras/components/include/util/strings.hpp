// Reading numbers from text.
#pragma once

#include <cstdlib>
#include <string>

namespace UTIL {
// Returns the end of the number, or `start` if there is none. A base of 0 reads C's prefixes.
template <class ITERATOR, class T>
ITERATOR ParseUnsigned(ITERATOR start, ITERATOR end, unsigned base, T* value) {
    const std::string text(start, end);
    char* rest;
    *value = T(std::strtoull(text.c_str(), &rest, int(base)));
    return start + (rest - text.c_str());
}
}
