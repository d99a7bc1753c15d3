#pragma once
#include "narrow.h"
using __nv_bfloat16 = emu::Narrow<7>;
inline float __bfloat162float(__nv_bfloat16 value) { return value; }
inline __nv_bfloat16 __float2bfloat16(float value) { return value; }
inline __nv_bfloat16 __float2bfloat16_rn(float value) { return value; }
EMU_CAST(__bfloat16_as_ushort, unsigned short, __nv_bfloat16)
EMU_CAST(__ushort_as_bfloat16, __nv_bfloat16, unsigned short)
