// A 16-bit floating-point type with FRACTION stored bits, rounded to nearest even.
#pragma once
extern "C" __attribute__((const)) unsigned short emu_narrow(double value, int fraction);
extern "C" __attribute__((const)) float emu_widen_half(unsigned short raw);

namespace emu {
template <int FRACTION>
struct Narrow {
  unsigned short raw;
  Narrow() = default;
  Narrow(float value) : raw(emu_narrow(value, FRACTION)) {}
  Narrow(double value) : raw(emu_narrow(value, FRACTION)) {}
  Narrow(int value) : raw(emu_narrow(value, FRACTION)) {}
  operator float() const { return FRACTION == 7 ? __uint_as_float(unsigned(raw) << 16) : emu_widen_half(raw); }
};
}  // namespace emu
