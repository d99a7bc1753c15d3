// A stable radix sort of (key, value) pairs, 8 bits to a pass. It needs no library, allocates nothing and never
// waits for the host, so it runs inside a CUDA graph or on a framework's own scratch.
//
// Each warp owns one contiguous run of the input. `count_digits` counts the run's digits, and after a barrier
// across the grid `move_pairs` walks it again, 32 pairs at a time.
typedef unsigned long long Key;
constexpr int DIGITS = 256;

struct Pairs {
  Key* keys;
  unsigned* values;
};

struct Tables {
  unsigned *blocks, *warps;  // for each digit: a block's count, and the count in a block's earlier warps
};

template <int THREADS>
struct Radix {
  static_assert(THREADS >= DIGITS, "a thread for each digit");
  static constexpr int WARPS = THREADS / 32;
  unsigned (*counters)[DIGITS];  // shared, for each warp
  unsigned* totals;              // shared

  __device__ static long long run_start(long long count, int warp) {
    const long long warps = (long long)gridDim.x * WARPS, length = (count + warps * 32 - 1) / (warps * 32) * 32;
    return min(count, ((long long)blockIdx.x * WARPS + warp) * length);
  }

  __device__ void count_digits(Pairs from, long long count, int shift, Tables tables) const {
    const int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
    for (int digit = lane; digit < DIGITS; digit += 32) counters[warp][digit] = 0;
    __syncwarp();
    const long long end = run_start(count, warp + 1);
    for (long long at = run_start(count, warp) + lane; at < end; at += 32)
      atomicAdd(&counters[warp][from.keys[at] >> shift & (DIGITS - 1)], 1u);
    __syncthreads();
    if (threadIdx.x >= DIGITS) return;
    unsigned sum = 0;
    for (int w = 0; w < WARPS; ++w) {
      tables.warps[(blockIdx.x * WARPS + w) * DIGITS + threadIdx.x] = sum;
      sum += counters[w][threadIdx.x];
    }
    tables.blocks[blockIdx.x * DIGITS + threadIdx.x] = sum;
  }

  __device__ void move_pairs(Pairs from, Pairs to, long long count, int shift, Tables tables) const {
    unsigned start = 0;
    if (threadIdx.x < DIGITS) {
      unsigned total = 0;
      for (unsigned block = 0; block < gridDim.x; ++block) {
        const unsigned found = tables.blocks[block * DIGITS + threadIdx.x];
        total += found;
        start += block < blockIdx.x ? found : 0;
      }
      totals[threadIdx.x] = total;
    }
    __syncthreads();
    if (threadIdx.x < DIGITS) {
      for (unsigned digit = 0; digit < threadIdx.x; ++digit) start += totals[digit];
      for (int w = 0; w < WARPS; ++w)
        counters[w][threadIdx.x] = start + tables.warps[(blockIdx.x * WARPS + w) * DIGITS + threadIdx.x];
    }
    __syncthreads();
    const int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
    const long long end = run_start(count, warp + 1);
    for (long long first = run_start(count, warp); first < end; first += 32) {
      const bool live = first + lane < end;
      const Key key = live ? from.keys[first + lane] : 0;
      const int digit = live ? int(key >> shift & (DIGITS - 1)) : DIGITS;
      const unsigned peers = __match_any_sync(~0u, digit);
      const int rank = __popc(peers & ((1u << lane) - 1));
      const unsigned place = live ? counters[warp][digit] + rank : 0;
      __syncwarp();
      if (live && rank == 0) counters[warp][digit] += __popc(peers);
      __syncwarp();
      if (live) {
        to.keys[place] = key;
        to.values[place] = from.values[first + lane];
      }
    }
  }
};

#define SHARED_RADIX(name, THREADS)                                       \
  __shared__ unsigned name##_counters[THREADS / 32][DIGITS];              \
  __shared__ unsigned name##_totals[DIGITS];                              \
  const Radix<THREADS> name = {name##_counters, name##_totals}
