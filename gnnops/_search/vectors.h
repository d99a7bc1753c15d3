// The vocabulary of kernels_cu/search/ on a CPU. A worker is a thread, and its lanes are those of a vector register.
#define INLINED __attribute__((always_inline))  // for a lambda
#define INLINE inline INLINED
#define OUTLINED __attribute__((noinline))
#define UNROLLED _Pragma("GCC unroll 16")
#define STEP(name) extern "C" void name(const Job& job)

#if defined(__AVX512F__)
constexpr int WIDTH = 8;
#elif defined(__AVX__)
constexpr int WIDTH = 4;
#else
constexpr int WIDTH = 2;
#endif
typedef double Reals __attribute__((vector_size(8 * WIDTH), aligned(8)));
typedef decltype(Reals{} < Reals{}) Condition;
typedef unsigned Mask;  // a bit for each lane

INLINE double sqrt(double x) { return __builtin_sqrt(x); }
INLINE double floor(double x) { return __builtin_floor(x); }
INLINE double fabs(double x) { return __builtin_fabs(x); }
INLINE int count_of(Mask mask) { return __builtin_popcount(mask); }
INLINE int first_of(Mask mask) { return __builtin_ctz(mask); }

INLINE Mask mask_of(Condition condition) {
  Mask mask = 0;
#if defined(__AVX512F__)
  asm("vptestmq %1, %1, %0" : "=k"(mask) : "v"(condition));
#elif defined(__AVX__)
  asm("vmovmskpd %1, %0" : "=r"(mask) : "x"(condition));
#else
  mask = (condition[0] & 1) | (condition[1] & 2);
#endif
  return mask;
}

INLINE Mask mask_below(Reals a, Reals b) {
#if defined(__AVX512F__)
  Mask mask;
  asm("vcmpltpd %2, %1, %0" : "=k"(mask) : "v"(a), "v"(b));  // compilers would go by way of a vector
  return mask;
#else
  return mask_of(a < b);
#endif
}

INLINE Condition lanes_of(Mask mask) {
  Condition bits;
  UNROLLED for (int lane = 0; lane < WIDTH; ++lane) bits[lane] = 1 << lane;
  return (bits & (long long)mask) != 0;
}

// Rounded by itself: the compiler cannot fuse it with a sum, so every back end finds the same distances.
template <class T>
INLINE T product(T a, T b) {
  auto x = a * b;
#if defined(__x86_64__)
  asm("" : "+v"(x));
#elif defined(__aarch64__)
  asm("" : "+w"(x));
#else
  asm("" : "+m"(x));
#endif
  return x;
}

// Always fused, for the same reason.
INLINE Reals add_square(Reals sum, Reals x) {
#if defined(__FMA__)
  asm("vfmadd231pd %1, %1, %0" : "+v"(sum) : "v"(x));
#else
  UNROLLED for (int lane = 0; lane < WIDTH; ++lane) sum[lane] = __builtin_fma(x[lane], x[lane], sum[lane]);
#endif
  return sum;
}

INLINE Reals splat(double x) { return x - Reals{}; }
INLINE double in_lane(Reals x, int lane) { return x[lane]; }  // inside `for_lanes`
INLINE Reals load(const double* from) { return *(const Reals*)from; }
INLINE void store(double* to, Reals x) { *(Reals*)to = x; }

// Stores the lanes of `mask` side by side. It may overwrite all of WIDTH places.
INLINE void append(double* to, Reals x, Mask mask) {
#if defined(__AVX512F__)
  asm("vcompresspd %0, %0%{%1%}%{z%}" : "+v"(x) : "Yk"(mask));
  store(to, x);
#elif defined(__AVX2__)
  // For each mask, the 32-bit words to take, in four bits each.
  static constexpr unsigned WORDS[] = {0x0, 0x10, 0x32, 0x3210, 0x54, 0x5410, 0x5432, 0x543210, 0x76,
                                       0x7610, 0x7632, 0x763210, 0x7654, 0x765410, 0x765432, 0x76543210};
  typedef unsigned Words __attribute__((vector_size(32)));
  asm("vpermps %0, %1, %0" : "+x"(x) : "x"((Words{} + WORDS[mask]) >> Words{0, 4, 8, 12, 16, 20, 24, 28}));
  store(to, x);
#else
  UNROLLED for (int lane = 0; lane < WIDTH; ++lane) {
    *to = x[lane];
    to += mask >> lane & 1;
  }
#endif
}

// Targets come in the tree's order, so what is stored by row is far apart. It is asked for before it is needed.
template <class T>
INLINE void prefetch(const T* first, long long count) {
  for (long long at = 0; at < count * sizeof(T) + 63 && at < 1024; at += 64) {
    __builtin_prefetch((const char*)first + at);
    asm volatile("");  // or GCC drops the loop
  }
}

INLINE double lowest(Reals x) {
  UNROLLED for (int step = WIDTH / 2; step; step /= 2) {
    Reals other;
    UNROLLED for (int lane = 0; lane < WIDTH; ++lane) other[lane] = x[lane ^ step];
    x = other < x ? other : x;
  }
  return x[0];
}

// Ranks up to MOST numbers by their float32 roundings, of which a register holds twice as many, and calls
// `place(at, rank)` for each. Returns false if two roundings were equal, so that the ranks were of no use.
template <int MOST, class F>
INLINE bool rank_roughly(const double* numbers, int count, F place) {
  typedef float Half __attribute__((vector_size(4 * WIDTH)));
  typedef float Floats __attribute__((vector_size(8 * WIDTH)));
  typedef decltype(Floats{} < Floats{}) Ranks;
  union { Half halves[MOST / WIDTH]; Floats whole[MOST / WIDTH / 2]; float each[MOST]; } rough;
  for (int at = 0; at < count; at += WIDTH)
    rough.halves[at / WIDTH] = __builtin_convertvector(load(numbers + at), Half);
  union { Ranks whole[MOST / WIDTH / 2]; int each[MOST]; } ranks;
  for (int pair = 0; pair * 2 * WIDTH < count; pair += 2) {
    Ranks first = {}, second = {};
    for (int other = 0; other < count; ++other) {
      first = rough.each[other] < rough.whole[pair] ? first + 1 : first;
      second = rough.each[other] < rough.whole[pair + 1] ? second + 1 : second;
    }
    ranks.whole[pair] = first, ranks.whole[pair + 1] = second;
  }
  int sum = 0;
  for (int at = 0; at < count; ++at) place(at, ranks.each[at]), sum += ranks.each[at];
  return sum == count * (count - 1) / 2;
}

// Words that all workers share. `add_to` adds once for all of a worker's lanes, and returns the old value.
INLINE long long current(const long long* word) { return __atomic_load_n(word, __ATOMIC_RELAXED); }
INLINE long long add_to(long long* word, long long value) { return __atomic_fetch_add(word, value, __ATOMIC_RELAXED); }
INLINE void raise_to(long long* word, long long value) {
  long long seen = current(word);
  while (seen < value && !__atomic_compare_exchange_n(word, &seen, value, true, __ATOMIC_RELAXED, __ATOMIC_RELAXED)) {}
}
INLINE void stop_device() {}  // the host reads every failure, and raises

// One worker's lanes share the visits. Afterwards each sees what the others wrote.
template <class F>
INLINE void for_lanes(long long count, F visit) {
#pragma omp simd
  for (long long at = 0; at < count; ++at) visit(at);
}

// Visits that need no lanes.
template <class F>
INLINE void for_items(const Job& job, long long count, F visit) {
  constexpr long long CHUNK = 4096;
  parallel_for((count + CHUNK - 1) / CHUNK, job.workers, [&](long long chunk) {
    for (long long at = chunk * CHUNK; at < count && at < (chunk + 1) * CHUNK; ++at) visit(at);
  });
}

// Calls `visit(task, worker)` for each task.
template <class F>
INLINE void for_tasks(long long count, long long workers, F visit) {
  long long next = 0;
  parallel_for(count < workers ? count : workers, workers, [&](long long worker) {
    for (long long task; (task = add_to(&next, 1)) < count;) visit(task, worker);
  });
}
