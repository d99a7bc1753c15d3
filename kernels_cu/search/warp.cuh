// The search's vocabulary on a GPU, where a worker is a warp. gnnops/_search/vectors.h explains each name.
#define INLINE __device__ __forceinline__
#define INLINED
#define OUTLINED __device__ __noinline__
#define UNROLLED _Pragma("unroll")
#define STEP(name)                                                                   \
  __device__ void name##_step(const Job& job);                                       \
  extern "C" __global__ void name(JOB_PARAMETERS) { name##_step(Job{JOB_ARGUMENTS}); } \
  __device__ void name##_step(const Job& job)

constexpr int WIDTH = 32;
typedef double Reals;
typedef unsigned Mask;

INLINE int own_lane() { return threadIdx.x % WIDTH; }
INLINE int count_of(Mask mask) { return __popc(mask); }
INLINE int first_of(Mask mask) { return __ffs(mask) - 1; }
INLINE Mask mask_of(bool condition) { return __ballot_sync(~0u, condition); }
INLINE Mask mask_below(Reals a, Reals b) { return mask_of(a < b); }
INLINE bool lanes_of(Mask mask) { return mask >> own_lane() & 1; }

INLINE double product(double a, double b) { return __dmul_rn(a, b); }
INLINE Reals add_square(Reals sum, Reals x) { return fma(x, x, sum); }
INLINE Reals splat(double x) { return x; }
INLINE double in_lane(Reals x, int) { return x; }
INLINE Reals load(const double* from) { return from[own_lane()]; }

INLINE void store(double* to, Reals x) {
  to[own_lane()] = x;
  __syncwarp();
}

INLINE void append(double* to, Reals x, Mask mask) {
  if (lanes_of(mask)) to[count_of(mask & ((1u << own_lane()) - 1))] = x;
  __syncwarp();
}

INLINE void prefetch(const void*, long long) {}

INLINE double lowest(Reals x) {
  for (int step = WIDTH / 2; step; step /= 2) x = fmin(x, __shfl_xor_sync(~0u, x, step));
  return x;
}

template <int, class F>
INLINE bool rank_roughly(const double*, int, F) { return false; }

INLINE void raise_to(long long* word, long long value) {
  if (*word < value) atomicMax(word, value);
}
INLINE long long add_to(long long* word, long long value) {
  return __shfl_sync(~0u, own_lane() ? 0 : atomicAdd((unsigned long long*)word, (unsigned long long)value), 0);
}
INLINE long long current(const long long* word) { return __shfl_sync(~0u, *(const volatile long long*)word, 0); }
INLINE void stop_device() { __trap(); }

template <class F>
INLINE void for_lanes(long long count, F visit) {
  __syncwarp();
  for (long long at = own_lane(); at < count; at += WIDTH) visit(at);
  __syncwarp();
}

template <class F>
INLINE void for_items(const Job&, long long count, F visit) {
  const long long threads = (long long)gridDim.x * blockDim.x;
  for (long long at = (long long)blockIdx.x * blockDim.x + threadIdx.x; at < count; at += threads) visit(at);
}

template <class F>
INLINE void for_tasks(long long count, long long workers, F visit) {
  const long long worker = ((long long)blockIdx.x * blockDim.x + threadIdx.x) / WIDTH;
  for (long long task = worker; worker < workers && task < count; task += workers) visit(task, worker);
}
