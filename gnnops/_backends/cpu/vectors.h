// The operators' vocabulary (kernels_cu/shared.h) on a CPU. A Cell is one vector register, and a value for each
// head has one head in each lane. The compiler's vector extensions make this serve AVX-512, AVX2, SSE and NEON;
// only partial loads and float16 have instructions of their own. No standard header is read: that is most of the
// time that a variant would take to compile.
#define INLINED __attribute__((always_inline))  // for a lambda
#define INLINE inline INLINED
typedef __SIZE_TYPE__ size_t;
typedef REAL real;
struct float16 { unsigned short bits; };
struct bfloat16 { unsigned short bits; };
typedef float float32;
typedef double float64;
typedef int int32;
typedef long long int64;
typedef STORED T;

#if defined(__AVX512BW__) && defined(__AVX512VL__)
#define MASK_REGISTERS 1
constexpr int REGISTER_BYTES = 64, REGISTERS = 32;
#elif defined(__AVX__)
constexpr int REGISTER_BYTES = 32, REGISTERS = 16;
#elif defined(__aarch64__)
constexpr int REGISTER_BYTES = 16, REGISTERS = 32;
#else
constexpr int REGISTER_BYTES = 16, REGISTERS = 16;
#endif

constexpr long long least(long long a, long long b) { return a < b ? a : b; }
constexpr long long most(long long a, long long b) { return a > b ? a : b; }
constexpr long long divide_up(long long a, long long b) { return (a + b - 1) / b; }
constexpr long long power_of_two(long long n) { return n <= 1 ? 1 : 2 * power_of_two((n + 1) / 2); }
template <class A, class B> constexpr bool same = false;
template <class A> constexpr bool same<A, A> = true;
template <bool, class A, class B> struct Choose { typedef A type; };
template <class A, class B> struct Choose<false, A, B> { typedef B type; };

// Narrow rows take narrow registers. Heads whose width is no power of two get a register each.
constexpr int WIDEST = most(KEY_WIDTH, VALUE_WIDTH);
constexpr long long ROW_LANES = WIDEST == power_of_two(WIDEST) ? 1LL * HEADS * WIDEST : most(HEADS, WIDEST);
constexpr long long USEFUL = BY_ENTRY ? REGISTER_BYTES : ROW_LANES;  // without a graph, lanes run along the rows
constexpr int LANES = least(REGISTER_BYTES / sizeof(real), most(16 / sizeof(T), power_of_two(USEFUL)));
// Lanes among which a shuffle is cheap. An AVX2 register is two such blocks; any other is one.
constexpr int BLOCK = REGISTER_BYTES == 32 ? least(LANES, 16 / sizeof(real)) : LANES;

template <class E> struct VectorOf { typedef E type __attribute__((vector_size(LANES * sizeof(E)))); };
template <class E> using Vector = typename VectorOf<E>::type;
typedef Vector<real> Cell;
typedef decltype(Cell{} > Cell{}) Index;
typedef Vector<unsigned> Bits;

template <int N, class F>
INLINE void each(F f) {
  if constexpr (N == 1) {
    f(0);
  } else if constexpr (N <= 32) {
#pragma GCC unroll 32
    for (int k = 0; k < N; ++k) f(k);
  } else {
    for (int k = 0; k < N; ++k) f(k);
  }
}

// Lane l of by_lane(f) holds f(l). With a loop over the lanes, each such constant would be slow to compile.
template <int N, int... LANE> struct LaneList : LaneList<N - 1, N - 1, LANE...> {};
template <int... LANE>
struct LaneList<0, LANE...> {
  template <class F> static INLINE Index map(F f) { return Index{int(f(LANE))...}; }
};
template <class F> INLINE Index by_lane(F f) { return LaneList<LANES>::map(f); }

INLINE real infinity() { return __builtin_inf(); }
INLINE Cell splat(real x) { return x - Cell{}; }
INLINE Index splat_index(int x) { return x + Index{}; }
INLINE Bits splat_bits(unsigned x) { return x + Bits{}; }
INLINE Index at_least(Bits hash, real threshold) {
  return __builtin_convertvector((Vector<int>)hash, Index) >= splat_index(int(threshold));
}

// Keeps the compiler from fusing what made `x` with what uses it.
INLINE Cell opaque(Cell x) {
#if defined(__x86_64__)
  asm("" : "+v"(x));
#elif defined(__aarch64__)
  asm("" : "+w"(x));
#else
  asm("" : "+m"(x));
#endif
  return x;
}

INLINE Cell product(Cell a, Cell b) { return opaque(a * b); }

template <class Mask>
INLINE bool any_of(Mask mask) {
  unsigned found = 0;
#if defined(__AVX__)
  if constexpr (sizeof(Mask) == 64) asm("vptestmd %1, %1, %0" : "=k"(found) : "v"(mask));
  else asm("vmovmskps %1, %0" : "=r"(found) : "x"(mask));
#else
  each<LANES>([&](int lane) { found |= mask[lane]; });
#endif
  return __builtin_expect(found != 0, 0);
}

// Lane l of the result is lane from(l) of a and b laid end to end.
template <class F>
INLINE Cell shuffle(Cell a, Cell b, F from) {
#if defined(__clang__)
  Cell result = {};
  each<LANES>([&](int lane) { result[lane] = from(lane) < LANES ? a[from(lane)] : b[from(lane) - LANES]; });
  return result;
#else
  return __builtin_shuffle(a, b, by_lane(from));
#endif
}

// e^x for x below 88, as 2^n * e^r with |r| <= ln(2) / 2 and a Taylor series. Results that would be subnormal are 0.
INLINE Cell exponential(Cell x) {
  constexpr bool SINGLE = sizeof(real) == 4;
  constexpr int MANTISSA = SINGLE ? 23 : 52, BIAS = SINGLE ? 127 : 1023, DEGREE = SINGLE ? 6 : 12;
  constexpr real ROUNDER = real(3LL << (MANTISSA - 1)) + BIAS;  // adding it leaves n + BIAS in the low bits
  const Cell rounded = x * real(1.4426950408889634) + ROUNDER;
  const Cell n = rounded - ROUNDER;
  const Cell r = x - n * real(0.693145751953125) - n * real(1.4286068203094173e-06);
  constexpr double FACTORIAL[] = {1, 1, 2, 6, 24, 120, 720, 5040, 40320, 362880, 3628800, 39916800, 479001600};
  Cell series = splat(1 / FACTORIAL[DEGREE]);
  each<DEGREE>([&](int k) { series = series * r + real(1 / FACTORIAL[DEGREE - 1 - k]); });
  typedef Vector<Choose<SINGLE, unsigned, unsigned long long>::type> Word;
  return x < splat(SINGLE ? -87 : -708) ? splat(0) : series * (Cell)((Word)rounded << MANTISSA);
}

INLINE Cell logarithm(Cell x) {
  for (int lane = 0; lane < LANES; ++lane) x[lane] = __builtin_log(x[lane]);
  return x;
}

// Memory. Only the first COUNT elements are touched; the other lanes read as 0.
template <class E, int COUNT>
INLINE Vector<E> read(const void* from) {
  constexpr int BYTES = COUNT * sizeof(E), WHOLE = sizeof(Vector<E>);
  [[maybe_unused]] const auto& memory = *(const char(*)[BYTES])from;
  Vector<E> v = {};
  if constexpr (BYTES == WHOLE) __builtin_memcpy(&v, from, BYTES);
#if defined(__AVX__)
  // "x" keeps to the first 16 registers: clang cannot name the narrow part of AVX-512's others.
  else if constexpr (BYTES == 32) asm("vmovups %1, %t0" : "=x"(v) : "m"(memory));
  else if constexpr (BYTES == 16) asm("vmovups %1, %x0" : "=x"(v) : "m"(memory));
  else if constexpr (BYTES == 8 && WHOLE >= 16) asm("vmovq %1, %x0" : "=x"(v) : "m"(memory));
  else if constexpr (BYTES == 4 && WHOLE >= 16) asm("vmovd %1, %x0" : "=x"(v) : "m"(memory));
#if MASK_REGISTERS
  else if constexpr (WHOLE >= 16) asm("vmovdqu8 %1, %0%{%2%}%{z%}" : "=v"(v) : "m"(memory), "Yk"((1ULL << BYTES) - 1));
#else
  else if constexpr (sizeof(E) >= 4 && WHOLE >= 16) {
    decltype(v > v) mask = {};
    each<COUNT>([&](int lane) { mask[lane] = -1; });
    asm("vmaskmovps %1, %2, %0" : "=x"(v) : "m"(memory), "x"(mask));
  }
#endif
#endif
  else each<COUNT>([&](int lane) { v[lane] = ((const E*)from)[lane]; });
  return v;
}

template <class E, int COUNT>
INLINE void write(void* to, Vector<E> v) {
  constexpr int BYTES = COUNT * sizeof(E);
#if MASK_REGISTERS
  if constexpr (BYTES != power_of_two(BYTES) && sizeof(v) >= 16)
    asm("vmovdqu8 %1, %0%{%2%}" : "=m"(*(char(*)[BYTES])to) : "v"(v), "Yk"((1ULL << BYTES) - 1));
  else
#endif
    __builtin_memcpy(to, &v, BYTES);
}

template <int COUNT, class E>
INLINE auto read_cell(const E* from) {
  if constexpr (same<E, int>) return __builtin_convertvector(read<int, COUNT>(from), Index);
  else if constexpr (same<E, real>) return read<real, COUNT>(from);
  else {
    const auto halves = read<unsigned short, COUNT>(from);
    Vector<float> wide;
#if defined(__AVX2__) && defined(__F16C__)
    if constexpr (same<E, float16>) asm("vcvtph2ps %1, %0" : "=v"(wide) : "v"(halves));
    else asm("vpmovzxwd %1, %0\n\tvpslld $16, %0, %0" : "=v"(wide) : "v"(halves));
#else
    const Bits bits = __builtin_convertvector(halves, Bits), magnitude = (bits & 0x7fff) << 13;
    const Bits rebased = (Bits)((Vector<float>)magnitude * 0x1p112f);
    const Bits unsigned_part = magnitude >= 0x0f800000 ? magnitude | 0x7f800000 : rebased;
    wide = (Vector<float>)(same<E, float16> ? unsigned_part | (bits & 0x8000) << 16 : bits << 16);
#endif
    return wide;
  }
}

// Halves round to nearest, ties to even.
template <int COUNT, class E, class C>
INLINE void write_cell(E* to, C cell) {
  if constexpr (same<E, int>) write<int, COUNT>(to, __builtin_convertvector(cell, Vector<int>));
  else if constexpr (same<E, real>) write<real, COUNT>(to, cell);
  else {
    const Bits bits = (Bits)cell, magnitude = bits & 0x7fffffff;
    Bits half;
    if constexpr (same<E, bfloat16>) {
      half = magnitude > 0x7f800000 ? splat_bits(0x7fc0) : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
    } else {
      const Bits normal = (magnitude - 0x38000000 + 0xfff + (magnitude >> 13 & 1)) >> 13;
      const Bits tiny = (Bits)((C)magnitude + 0.5f) - 0x3f000000;  // the sum rounds to the subnormals' spacing
      const Bits huge = magnitude > 0x7f800000 ? splat_bits(0x7e00) : splat_bits(0x7c00);
      half = (magnitude >= 0x47800000 ? huge : magnitude < 0x38800000 ? tiny : normal) | (bits >> 16 & 0x8000);
    }
    write<unsigned short, COUNT>(to, __builtin_convertvector(half, Vector<unsigned short>));
  }
}
