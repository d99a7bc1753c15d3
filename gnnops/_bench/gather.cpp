// The gather limit: reads the row of each edge's source, in the edges' order, and writes nothing. Follows threads.h.
// ROW_BYTES is the size of a row, and AHEAD the number of edges between a prefetch and its use.
#if defined(__AVX512BW__)
constexpr int REGISTER_BYTES = 64;
#elif defined(__AVX2__)
constexpr int REGISTER_BYTES = 32;
#else
constexpr int REGISTER_BYTES = 16;
#endif

constexpr int load_bytes(int bytes) { return bytes <= ROW_BYTES ? bytes : load_bytes(bytes / 2); }
constexpr int LOAD = load_bytes(REGISTER_BYTES), LOADS = (ROW_BYTES + LOAD - 1) / LOAD;
constexpr int PREFETCHED = ROW_BYTES < 256 ? ROW_BYTES : 256;  // the processor's own prefetcher fetches the rest
constexpr int SUMS = 4, TASK_EDGES = 4096;
typedef unsigned short Words __attribute__((vector_size(LOAD)));

// The sum of all 16-bit words read. It keeps the loads from being optimised away, and lets the caller check them.
static unsigned short sum_rows(const char* x, const int* sources, long long count, int ahead) {
  Words sums[SUMS] = {}, last = {};
  for (long long e = 0; e < count; ++e) {
    const char* row = x + (long long)sources[e] * ROW_BYTES;
    const char* later = x + (long long)sources[e + ahead] * ROW_BYTES;
#pragma GCC unroll 4
    for (int offset = 0; offset < PREFETCHED; offset += 64) __builtin_prefetch(later + offset);
    if (ROW_BYTES % 64 && ROW_BYTES < 256) __builtin_prefetch(later + ROW_BYTES - 1);
    Words words;
#pragma GCC unroll 64
    for (int k = 0; k < LOADS - 1; ++k) {
      __builtin_memcpy(&words, row + k * LOAD, LOAD);
      sums[k % SUMS] += words;
    }
    __builtin_memcpy(&words, row + ROW_BYTES - LOAD, LOAD);  // ends with the row, so it may overlap the one before
    last += words;
  }
  constexpr int OVERLAP = (LOADS * LOAD - ROW_BYTES) / 2;
  unsigned short total = 0;
  for (int lane = 0; lane < LOAD / 2; ++lane) {
    for (int k = 0; k < SUMS; ++k) total += sums[k][lane];
    if (lane >= OVERLAP) total += last[lane];
  }
  return total;
}

extern "C" int gather(const char* x, const int* sources, long long edges, long long threads) {
  unsigned short total = 0;
  parallel_for((edges + TASK_EDGES - 1) / TASK_EDGES, available_threads(threads), [&](long long task) {
    const long long first = task * TASK_EDGES, count = edges - first < TASK_EDGES ? edges - first : TASK_EDGES;
    const int ahead = first + count + AHEAD <= edges ? AHEAD : 0;
    __atomic_fetch_add(&total, sum_rows(x, sources + first, count, ahead), __ATOMIC_RELAXED);
  });
  return total;
}
