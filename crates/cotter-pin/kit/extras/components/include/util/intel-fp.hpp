// The memory that `fxsave` and `fxsave64` write.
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
struct FXSAVE_IA32 {
    UINT16 _fcw, _fsw;
    UINT8 _ftw, _pad1;
    UINT16 _fop;
    UINT32 _fpuip;
    UINT16 _cs, _pad2;
    UINT32 _fpudp;
    UINT16 _ds, _pad3;
    UINT32 _mxcsr, _mxcsrmask;
    X87REG_PADDED _sts[8];
    XMMREG _xmms[8];
    UINT8 _pad4[224];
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
