// A stable radix sort of (key, value) pairs, 8 bits and one launch to a pass. It needs no library, allocates nothing
// and never waits for the host, so it runs inside a CUDA graph or on a framework's own scratch.
//
// Each block owns one contiguous run of the pairs, and moves it one tile after another. So it writes to only one place
// for each digit, and L2 can gather those writes. A pass must know how often each digit occurs in each block's run.
// Whoever writes the pairs counts that as it goes, in a table.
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
  static constexpr int HELD = THREADS > 256 ? 4 : 8;  // a thread's pairs of a tile

  unsigned (*counters)[DIGITS];  // shared, for each warp
  unsigned* totals;              // shared
  long long count;               // of pairs
  unsigned* tables;              // [pass, block, digit]

  __device__ static int digit_of(Key key, int pass) { return key >> 8 * pass & (DIGITS - 1); }
  __device__ unsigned* counts_of(int pass, unsigned block) const { return tables + (pass * gridDim.x + block) * DIGITS; }
  __device__ unsigned run_length() const { return (count + gridDim.x * 32 - 1) / (gridDim.x * 32) * 32; }
  __device__ long long run_start(unsigned block) const { return min(count, (long long)block * run_length()); }

  // Calls `visit` with each position in this block's run.
  template <class F>
  __device__ void for_own(F visit) const {
    for (long long at = run_start(blockIdx.x) + threadIdx.x, end = run_start(blockIdx.x + 1); at < end; at += THREADS)
      visit(at);
  }

  // Clears this block's counts. A barrier must follow.
  __device__ void clear(int passes) const {
    for (int pass = 0; pass < passes && threadIdx.x < DIGITS; ++pass) counts_of(pass, blockIdx.x)[threadIdx.x] = 0;
  }

  // Writes a pair, and counts it if a pass will read it. Lanes that count in the same word add only once.
  __device__ void put(Pairs to, unsigned place, Key key, unsigned value, int pass, int passes) const {
    to.keys[place] = key;
    to.values[place] = value;
    if (pass >= passes) return;
    const unsigned word = place / run_length() * DIGITS + digit_of(key, pass);
    const unsigned peers = __match_any_sync(__activemask(), word);
    if (rank_among(peers) == 0) atomicAdd(counts_of(pass, 0) + word, __popc(peers));
  }

  __device__ static int rank_among(unsigned lanes) { return __popc(lanes & ((1u << threadIdx.x % 32) - 1)); }

  // Calls write(place, key, value) for each pair of this block's run, with its place in the order of this pass's digit.
  template <class F>
  __device__ void move(Pairs from, int pass, F write) const {
    const int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
    const long long end = run_start(blockIdx.x + 1);
    unsigned next_place = first_place(pass);
    for (long long tile = run_start(blockIdx.x); tile < end; tile += HELD * THREADS) {
      const long long first = tile + warp * HELD * 32;
      const int left = min(end - first, 32LL * HELD);  // of this warp's pairs
      Key keys[HELD];
      unsigned values[HELD], ranks[HELD];
#pragma unroll
      for (int n = 0; n < HELD; ++n) {
        const bool live = 32 * n + lane < left;
        keys[n] = live ? from.keys[first + 32 * n + lane] : 0;
        values[n] = live ? from.values[first + 32 * n + lane] : 0;
      }
      __syncwarp();
      for (int digit = lane; digit < DIGITS; digit += 32) counters[warp][digit] = 0;
#pragma unroll
      for (int n = 0; n < HELD; ++n)
        if (32 * n < left) ranks[n] = rank_in_warp(32 * n + lane < left ? digit_of(keys[n], pass) : DIGITS);
      __syncthreads();
      if (threadIdx.x < DIGITS) next_place = place_warps(next_place);
      __syncthreads();
#pragma unroll
      for (int n = 0; n < HELD; ++n)
        if (32 * n + lane < left) write(counters[warp][digit_of(keys[n], pass)] + ranks[n], keys[n], values[n]);
    }
  }

  // Counts each lane's digit, and gives how many of the warp's earlier pairs have it. DIGITS stands for no pair.
  __device__ unsigned rank_in_warp(int digit) const {
    unsigned* const own = counters[threadIdx.x / 32];
    const unsigned peers = __match_any_sync(~0u, digit);
    __syncwarp();
    const unsigned before = digit < DIGITS ? own[digit] : 0;
    __syncwarp();
    if (digit < DIGITS && rank_among(peers) == 0) own[digit] = before + __popc(peers);
    return before + rank_among(peers);
  }

  // Turns each warp's count of this thread's digit into the place of its first such pair. Gives the place after them.
  __device__ unsigned place_warps(unsigned place) const {
    for (int warp = 0; warp < WARPS; ++warp) {
      const unsigned found = counters[warp][threadIdx.x];
      counters[warp][threadIdx.x] = place;
      place += found;
    }
    return place;
  }

  // The place of this block's first pair with this thread's digit.
  __device__ unsigned first_place(int pass) const {
    const unsigned digit = threadIdx.x;
    unsigned place = 0;
    if (digit < DIGITS) {
      unsigned total = 0;
#pragma unroll 16
      for (unsigned block = 0; block < gridDim.x; ++block) {
        const unsigned found = counts_of(pass, block)[digit];
        total += found;
        place += block < blockIdx.x ? found : 0;
      }
      totals[digit] = total;
    }
    __syncthreads();
    if (digit < DIGITS)
      for (unsigned lower = 0; lower < digit; ++lower) place += totals[lower];
    return place;
  }
};
