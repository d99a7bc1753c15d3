#pragma once
#include "narrow.h"
using __half = emu::Narrow<10>;
using half = __half;
inline float __half2float(__half value) { return value; }
inline __half __float2half(float value) { return value; }
inline __half __float2half_rn(float value) { return value; }
EMU_CAST(__half_as_ushort, unsigned short, __half)
EMU_CAST(__ushort_as_half, __half, unsigned short)
