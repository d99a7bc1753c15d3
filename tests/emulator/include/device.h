// What NVRTC knows without any #include, for g++. Every variant parses this file, so it stays small
// and includes nothing. The emu_ functions live in runtime.cpp.
typedef __SIZE_TYPE__ size_t;
typedef __PTRDIFF_TYPE__ ptrdiff_t;

// build.py rewrites __global__, __launch_bounds__ and __shared__ after preprocessing.
#define __launch_bounds__(threads, ...) __bounds_begin__ threads __bounds_end__
#define __device__
#define __host__
#define __forceinline__ inline
#define __noinline__
#define __align__(n) __attribute__((aligned(n)))
#define __restrict__  // g++ would carry values across barriers
#define __CUDACC__ 1
#define __CUDACC_RTC__ 1

struct uint3 { unsigned x, y, z; };
extern "C" {
extern const uint3 emu_thread, emu_block, emu_block_size, emu_grid_size;
void emu_barrier(int line);
unsigned long long emu_warp(int kind, unsigned mask, unsigned long long value, int source);
int emu_share(const volatile void* address, size_t bytes);
[[noreturn]] void emu_trap();
}
#define threadIdx emu_thread
#define blockIdx emu_block
#define blockDim emu_block_size
#define gridDim emu_grid_size
constexpr int warpSize = 32;

#define EMU_VECTORS(T, name)                                                     \
  struct alignas(2 * sizeof(T)) name##2 { T x, y; };                             \
  struct alignas(sizeof(T) < 4 ? 4 * sizeof(T) : 16) name##4 { T x, y, z, w; };  \
  inline name##2 make_##name##2(T x, T y) { return {x, y}; }                     \
  inline name##4 make_##name##4(T x, T y, T z, T w) { return {x, y, z, w}; }
EMU_VECTORS(int, int)
EMU_VECTORS(unsigned, uint)
EMU_VECTORS(unsigned short, ushort)
EMU_VECTORS(long long, longlong)
EMU_VECTORS(float, float)
EMU_VECTORS(double, double)

namespace emu {
enum Collective { SYNC, SHUFFLE, BALLOT, MATCH };

inline int lane() { return (threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z)) % 32; }

template <class To, class From>
inline To bits(From value) {
  To result{};
  __builtin_memcpy(&result, &value, sizeof(To) < sizeof(From) ? sizeof(To) : sizeof(From));
  return result;
}

template <class T>
inline T shuffle(unsigned mask, T value, int source) {
  static_assert(sizeof(T) <= 8, "a shuffle moves at most 8 bytes");
  return bits<T>(emu_warp(SHUFFLE, mask, bits<unsigned long long>(value), source));
}

// A kernel's parameters as (kind, size) pairs, and a call that unpacks them.
template <class T> constexpr int kind = __is_class(T) || __is_union(T) ? 's' : 'i';
template <class T> constexpr int kind<T*> = 'p';
template <> inline constexpr int kind<float> = 'f';
template <> inline constexpr int kind<double> = 'f';

struct Entry { void (*call)(void**); int most_threads, count, parameters[256]; };
template <int... I> struct Indices {};

template <auto kernel, class... A, int... I>
constexpr Entry describe(int most_threads, Indices<I...>) {
  return {[](void** values) { kernel(*static_cast<A*>(values[I])...); },
          most_threads, sizeof...(A), {(int(sizeof(A)) << 8 | kind<A>)...}};
}
template <auto kernel, class... A>
constexpr Entry entry(void (*)(A...), int most_threads) {
  return describe<kernel, A...>(most_threads, Indices<__integer_pack(int(sizeof...(A)))...>{});
}
}  // namespace emu

#define __syncthreads() emu_barrier(__LINE__)
inline void __syncwarp(unsigned mask = ~0u) { emu_warp(emu::SYNC, mask, 0, 0); }
inline void __threadfence() {}
inline void __threadfence_block() {}
inline void __trap() { emu_trap(); }
inline unsigned __ballot_sync(unsigned mask, int vote) { return emu_warp(emu::BALLOT, mask, vote != 0, 0); }
inline int __any_sync(unsigned mask, int vote) { return __ballot_sync(mask, vote) != 0; }
inline int __all_sync(unsigned mask, int vote) { return __ballot_sync(mask, !vote) == 0; }
// One fiber runs at a time, as on a GPU whose lanes have all diverged.
inline unsigned __activemask() { return 1u << emu::lane(); }
template <class T> unsigned __match_any_sync(unsigned mask, T value) {
  return emu_warp(emu::MATCH, mask, emu::bits<unsigned long long>(value), 0);
}
template <class T> T __shfl_sync(unsigned mask, T value, int source, int width = 32) {
  return emu::shuffle(mask, value, (emu::lane() & -width) | (source & (width - 1)));
}
template <class T> T __shfl_xor_sync(unsigned mask, T value, int flip, int width = 32) {
  const int own = emu::lane(), other = own ^ (flip & 31);
  return emu::shuffle(mask, value, other > (own | (width - 1)) ? own : other);
}
template <class T> T __shfl_up_sync(unsigned mask, T value, unsigned delta, int width = 32) {
  const int own = emu::lane(), other = own - int(delta & 31);
  return emu::shuffle(mask, value, other < (own & -width) ? own : other);
}
template <class T> T __shfl_down_sync(unsigned mask, T value, unsigned delta, int width = 32) {
  const int own = emu::lane(), other = own + int(delta & 31);
  return emu::shuffle(mask, value, other > (own | (width - 1)) ? own : other);
}

template <class T> inline T __ldg(const T* address) { return *address; }

// One fiber runs at a time, so plain updates are atomic.
#define EMU_ATOMIC(name, T, result) \
  inline T name(T* address, T value) { const T old = *address; *address = result; return old; }
#define EMU_INTEGER(T)                                                                          \
  EMU_ATOMIC(atomicMax, T, old > value ? old : value)                                           \
  EMU_ATOMIC(atomicMin, T, old < value ? old : value)                                           \
  EMU_ATOMIC(atomicOr, T, old | value)                                                          \
  EMU_ATOMIC(atomicAnd, T, old & value)                                                         \
  inline T min(T a, T b) { return a < b ? a : b; }                                              \
  inline T max(T a, T b) { return a > b ? a : b; }
#define EMU_WORD(T)                                                                             \
  EMU_INTEGER(T)                                                                                \
  EMU_ATOMIC(atomicAdd, T, old + value)                                                         \
  EMU_ATOMIC(atomicExch, T, value)                                                              \
  inline T atomicCAS(T* address, T expected, T value) {                                         \
    return *address == expected ? atomicExch(address, value) : *address;                        \
  }
EMU_WORD(int)
EMU_WORD(unsigned)
EMU_WORD(unsigned long long)
EMU_INTEGER(long long)
EMU_ATOMIC(atomicSub, int, old - value)
EMU_ATOMIC(atomicExch, float, value)
EMU_ATOMIC(atomicAdd, float, old + value)
EMU_ATOMIC(atomicAdd, double, old + value)
#if __CUDA_ARCH__ >= 900
EMU_ATOMIC(atomicAdd, float2, make_float2(old.x + value.x, old.y + value.y))
EMU_ATOMIC(atomicAdd, float4, make_float4(old.x + value.x, old.y + value.y, old.z + value.z, old.w + value.w))
#endif

inline unsigned min(unsigned a, int b) { return min(a, unsigned(b)); }
inline unsigned min(int a, unsigned b) { return min(unsigned(a), b); }
inline unsigned max(unsigned a, int b) { return max(a, unsigned(b)); }
inline unsigned max(int a, unsigned b) { return max(unsigned(a), b); }
inline size_t min(size_t a, size_t b) { return a < b ? a : b; }
inline size_t max(size_t a, size_t b) { return a > b ? a : b; }
inline int abs(int a) { return a < 0 ? -a : a; }
inline int __popc(unsigned a) { return __builtin_popcount(a); }
inline int __popcll(unsigned long long a) { return __builtin_popcountll(a); }
inline int __ffs(int a) { return __builtin_ffs(a); }
inline int __clz(int a) { return a ? __builtin_clz(a) : 32; }
inline int __clzll(long long a) { return a ? __builtin_clzll(a) : 64; }
inline unsigned __umulhi(unsigned a, unsigned b) { return (unsigned long long)a * b >> 32; }

#define EMU_CAST(name, To, From) inline To name(From value) { return __builtin_bit_cast(To, value); }
EMU_CAST(__float_as_int, int, float)
EMU_CAST(__float_as_uint, unsigned, float)
EMU_CAST(__int_as_float, float, int)
EMU_CAST(__uint_as_float, float, unsigned)
EMU_CAST(__double_as_longlong, long long, double)
EMU_CAST(__longlong_as_double, double, long long)

#define EMU_MATH(name, parameters, arguments)                                   \
  inline float name##f parameters(float) { return __builtin_##name##f arguments; } \
  inline float name parameters(float) { return __builtin_##name##f arguments; }    \
  inline double name parameters(double) { return __builtin_##name arguments; }
#define EMU_ONE(T) (T a)
#define EMU_TWO(T) (T a, T b)
#define EMU_THREE(T) (T a, T b, T c)
EMU_MATH(exp, EMU_ONE, (a))
EMU_MATH(exp2, EMU_ONE, (a))
EMU_MATH(log, EMU_ONE, (a))
EMU_MATH(sqrt, EMU_ONE, (a))
EMU_MATH(fabs, EMU_ONE, (a))
EMU_MATH(floor, EMU_ONE, (a))
EMU_MATH(tanh, EMU_ONE, (a))
EMU_MATH(expm1, EMU_ONE, (a))
EMU_MATH(log1p, EMU_ONE, (a))
EMU_MATH(sin, EMU_ONE, (a))
EMU_MATH(cos, EMU_ONE, (a))
EMU_MATH(erf, EMU_ONE, (a))
EMU_MATH(erfc, EMU_ONE, (a))
EMU_MATH(pow, EMU_TWO, (a, b))
EMU_MATH(fmax, EMU_TWO, (a, b))
EMU_MATH(fmin, EMU_TWO, (a, b))
EMU_MATH(fma, EMU_THREE, (a, b, c))
#define EMU_REAL(T, letter)                                     \
  inline T __##letter##add_rn(T a, T b) { return a + b; }       \
  inline T __##letter##sub_rn(T a, T b) { return a - b; }       \
  inline T __##letter##mul_rn(T a, T b) { return a * b; }       \
  inline T __##letter##div_rn(T a, T b) { return a / b; }       \
  inline T min(T a, T b) { return fmin(a, b); }                 \
  inline T max(T a, T b) { return fmax(a, b); }                 \
  inline T abs(T a) { return fabs(a); }                         \
  inline T rsqrt(T a) { return 1 / sqrt(a); }                   \
  inline bool isnan(T a) { return a != a; }                     \
  inline bool isinf(T a) { return __builtin_isinf(a); }         \
  inline bool isfinite(T a) { return __builtin_isfinite(a); }
EMU_REAL(float, f)
EMU_REAL(double, d)
inline float rsqrtf(float a) { return rsqrt(a); }
inline float __expf(float a) { return expf(a); }
inline float __fdividef(float a, float b) { return fabsf(b) > 0x1p126f ? 0 * a : a / b; }
inline float __logf(float a) { return logf(a); }
#define memcpy __builtin_memcpy
