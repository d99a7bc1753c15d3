// The gather limit: reads the row of each edge's source, in the edges' order, and may fill a result.
// Follows threads.h. ROW_BYTES is the size of a row, and AHEAD the number of edges between a prefetch and its use.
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
constexpr int SUMS = 4;
constexpr int TASK_EDGES = 1024, TASKS_A_THREAD = 16;
constexpr int STEP_EDGES = 64;  // between two writes, so that reads and writes overlap
typedef unsigned short Words __attribute__((vector_size(LOAD)));

// The sum of all 16-bit words read. It keeps the loads from being optimised away, and lets the caller check them.
struct Checksum {
  Words sums[SUMS] = {}, last = {};

  __attribute__((always_inline)) void add_row(const char* x, const int* source, int ahead) {
    const char* row = x + (long long)source[0] * ROW_BYTES;
    const char* later = x + (long long)source[ahead] * ROW_BYTES;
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

  __attribute__((always_inline)) unsigned short total() const {
    constexpr int OVERLAP = (LOADS * LOAD - ROW_BYTES) / 2;
    const Words whole = sums[0] + sums[1] + sums[2] + sums[3], partial = last;
    unsigned short sum = 0;
    for (int lane = 0; lane < LOAD / 2; ++lane) sum += whole[lane] + (lane < OVERLAP ? 0 : partial[lane]);
    return sum;
  }
};

// Reads the rows of `count` edges, and meanwhile sets the bytes [out, end) to 1.
static unsigned short run_task(const char* x, const int* sources, long long count, int ahead, char* out, char* end) {
  const Words ones = Words{} + 0x0101;
  const long long steps = count / STEP_EDGES, writes = steps ? (end - out) / LOAD / steps : 0;
  Checksum checksum;
  for (long long step = 0; step < steps; ++step) {
#pragma GCC unroll 4
    for (int e = 0; e < STEP_EDGES; ++e) checksum.add_row(x, sources + step * STEP_EDGES + e, ahead);
    for (long long n = 0; n < writes; ++n, out += LOAD) __builtin_memcpy(out, &ones, LOAD);
  }
  for (long long e = steps * STEP_EDGES; e < count; ++e) checksum.add_row(x, sources + e, 0);
  if (out < end) __builtin_memset(out, 1, end - out);
  return checksum.total();
}

// Each task writes its share of the `bytes` at `out`, in whole cache lines.
extern "C" int gather(const char* x, const int* sources, long long edges, char* out, long long bytes,
                      long long requested) {
  const int threads = available_threads(requested);
  const long long most = TASKS_A_THREAD * threads, tasks = edges / TASK_EDGES < most ? edges / TASK_EDGES + 1 : most;
  const auto share = [&](long long task) { return out + (task == tasks ? bytes : bytes * task / tasks / 64 * 64); };
  unsigned short total = 0;
  parallel_for(tasks, threads, [&](long long task) {
    const long long first = edges * task / tasks, end = edges * (task + 1) / tasks;
    const long long near_end = edges - AHEAD < first ? first : edges - AHEAD < end ? edges - AHEAD : end;
    const unsigned short sum = run_task(x, sources + first, near_end - first, AHEAD, share(task), share(task + 1)) +
                               run_task(x, sources + near_end, end - near_end, 0, out, out);
    __atomic_fetch_add(&total, sum, __ATOMIC_RELAXED);
  });
  return total;
}
