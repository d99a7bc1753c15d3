// A stable radix sort of (key, value) pairs, 8 bits and one launch to a pass. It needs no library, allocates nothing
// and never waits for the host, so it runs inside a CUDA graph or on a framework's own scratch.
//
// Each block owns one contiguous run of the pairs, and each of its warps a part of that. A pass must know how often
// each digit occurs in the other blocks' runs. Whoever writes the pairs counts that as it goes, in a table.
typedef unsigned long long Key;
constexpr int DIGITS = 256;

struct Pairs {
  Key* keys;
  unsigned* values;
};

template <int THREADS>
struct Radix {
  static_assert(THREADS >= DIGITS, "a thread for each digit");
  static constexpr int WARPS = THREADS / 32;
  unsigned (*counters)[DIGITS];  // shared, for each warp
  unsigned* totals;              // shared
  long long count;               // of pairs
  unsigned* tables;              // [pass, block, digit]

  __device__ static int digit_of(Key key, int pass) { return key >> 8 * pass & (DIGITS - 1); }
  __device__ unsigned* counts_of(int pass, unsigned block) const { return tables + (pass * gridDim.x + block) * DIGITS; }
  __device__ unsigned warp_length() const { return (count + gridDim.x * THREADS - 1) / (gridDim.x * THREADS) * 32; }
  __device__ long long warp_start(int warp) const {
    return min(count, ((long long)blockIdx.x * WARPS + warp) * warp_length());
  }

  // Calls `visit` with each position in this block's run.
  template <class F>
  __device__ void for_own(F visit) const {
    for (long long at = warp_start(0) + threadIdx.x, end = warp_start(WARPS); at < end; at += THREADS) visit(at);
  }

  // Clears this block's counts. A barrier must follow.
  __device__ void clear(int passes) const {
    for (int pass = 0; pass < passes && threadIdx.x < DIGITS; ++pass) counts_of(pass, blockIdx.x)[threadIdx.x] = 0;
  }

  // Writes a pair, and counts it if a pass will read it.
  __device__ void put(Pairs to, unsigned place, Key key, unsigned value, int pass, int passes) const {
    to.keys[place] = key;
    to.values[place] = value;
    if (pass < passes && gridDim.x > 1) atomicAdd(counts_of(pass, place / (WARPS * warp_length())) + digit_of(key, pass), 1u);
  }

  // Calls write(place, key, value) for each pair of this block's run, with its place in the order of this pass's digit.
  template <class F>
  __device__ void move(Pairs from, int pass, F write) const {
    count_digits(from, pass);
    find_starts(pass);
    const int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
    for (long long first = warp_start(warp), end = warp_start(warp + 1); first < end; first += 32) {
      const bool live = first + lane < end;
      const Key key = live ? from.keys[first + lane] : 0;
      const int digit = live ? digit_of(key, pass) : DIGITS;
      const unsigned peers = __match_any_sync(~0u, digit);
      const int rank = __popc(peers & ((1u << lane) - 1));
      const unsigned place = live ? counters[warp][digit] + rank : 0;
      __syncwarp();
      if (live && rank == 0) counters[warp][digit] += __popc(peers);
      __syncwarp();
      if (live) write(place, key, from.values[first + lane]);
    }
  }

  __device__ void count_digits(Pairs from, int pass) const {
    const int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
    for (int digit = lane; digit < DIGITS; digit += 32) counters[warp][digit] = 0;
    __syncwarp();
    for (long long at = warp_start(warp) + lane, end = warp_start(warp + 1); at < end; at += 32)
      atomicAdd(&counters[warp][digit_of(from.keys[at], pass)], 1u);
    __syncthreads();
  }

  // Turns each warp's count of a digit into the place of its first pair with that digit.
  __device__ void find_starts(int pass) const {
    const unsigned digit = threadIdx.x;
    unsigned start = 0;
    if (digit < DIGITS) {
      unsigned total = 0;
      for (int warp = 0; warp < WARPS; ++warp) total += counters[warp][digit];
      for (unsigned block = 0; block < gridDim.x; ++block) {
        const unsigned found = block == blockIdx.x ? 0 : counts_of(pass, block)[digit];
        total += found;
        start += block < blockIdx.x ? found : 0;
      }
      totals[digit] = total;
    }
    __syncthreads();
    if (digit < DIGITS) {
      for (unsigned lower = 0; lower < digit; ++lower) start += totals[lower];
      for (int warp = 0; warp < WARPS; ++warp) {
        const unsigned found = counters[warp][digit];
        counters[warp][digit] = start;
        start += found;
      }
    }
    __syncthreads();
  }
};
