// Atomic updates of a row, for strategy="gas". Only a GPU has them, so passes that use them test ATOMICS.
#define ATOMICS

// One atomic adds 8 or 16 bytes of float32 from compute capability 9.0, and CUDA declares that from 12.1.
#if __CUDA_ARCH__ >= 900 && !(__CUDACC_VER_MAJOR__ == 12 && __CUDACC_VER_MINOR__ == 0)
#define WIDE_ATOMICS
#endif

template <class S, class C>
INLINE void add_atomically(Lane at, real* array, unsigned row, const C& cells) {
  each<S::LOADS>([&](int n) {
    if (!at.has_pack<S>(n)) return;
    real* to = at.pack_in<S>(array, row, n);
    const int first = n * S::PACK;
#ifdef WIDE_ATOMICS
    if constexpr (sizeof(real) == 4 && S::PACK >= 4)
      each<S::PACK / 4>([&](int word) {
        const int k = first + 4 * word;
        atomicAdd((float4*)to + word, make_float4(cells[k], cells[k + 1], cells[k + 2], cells[k + 3]));
      });
    else if constexpr (sizeof(real) == 4 && S::PACK == 2)
      atomicAdd((float2*)to, make_float2(cells[first], cells[first + 1]));
    else
#endif
      each<S::PACK>([&](int k) { atomicAdd(to + k, cells[first + k]); });
  });
}

// There is no atomic maximum of floats. As bits, a larger positive float is a larger signed integer, and a larger
// negative float is a smaller unsigned one. A word of all ones loses both comparisons, so the host fills with that.
INLINE void atomic_max(float* maximum, float x) {
  if (__float_as_int(x) >= 0) atomicMax((int*)maximum, __float_as_int(x));
  else atomicMin((unsigned*)maximum, __float_as_uint(x));
}

INLINE void atomic_max(double* maximum, double x) {
  if (__double_as_longlong(x) >= 0) atomicMax((long long*)maximum, __double_as_longlong(x));
  else atomicMin((unsigned long long*)maximum, (unsigned long long)__double_as_longlong(x));
}

template <class S, class C>
INLINE void max_atomically(Lane at, real* array, unsigned row, const C& cells) {
  each<S::CELLS>([&](int k) {
    const int n = k / S::PACK;
    if (at.has_pack<S>(n)) atomic_max(at.pack_in<S>(array, row, n) + k % S::PACK, cells[k]);
  });
}
