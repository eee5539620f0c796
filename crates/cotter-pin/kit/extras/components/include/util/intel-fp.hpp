// The memory that `fxsave64` writes.
#pragma once

#include "../types.h"

namespace UTIL {
union X87REG_PADDED {
    struct { UINT64 _significand; UINT16 _exponent, _pad[3]; } _fp;
    struct { UINT64 _lo, _hi; } _raw;
};
union XMMREG {
    UINT8 _vec8[16];
    UINT16 _vec16[8];
    UINT32 _vec32[4];
    UINT64 _vec64[2];
};
struct FXSAVE_INTEL64_PROMOTED {
    UINT16 _fcw, _fsw;
    UINT8 _ftw, _pad1;
    UINT16 _fop;
    UINT64 _fpuip, _fpudp;
    UINT32 _mxcsr, _mxcsrmask;
    X87REG_PADDED _sts[8];
    XMMREG _xmms[16];
    UINT8 _pad4[96];
};
}
