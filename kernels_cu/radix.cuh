// A stable radix sort of (key, value) pairs, 8 bits and one launch to a pass. It needs no library, allocates nothing
// and never waits for the host, so it runs inside a CUDA graph or on a framework's own scratch.
//
// Each block owns one contiguous run of the pairs, and moves it one tile after another. It orders a tile in shared
// memory first, so that adjacent lanes write to adjacent places. A pass must know how often each digit occurs in each
// block's run. Whoever writes the pairs counts that as it goes, in a table.
typedef unsigned long long Key;
constexpr int DIGITS = 256, TILE = 2048;

struct Pairs {
  Key* keys;
  unsigned* values;
};

template <int THREADS>
struct Radix {
  static_assert(THREADS >= DIGITS, "a thread for each digit");
  static constexpr int WARPS = THREADS / 32, HELD = TILE / THREADS;

  struct Shared {
    Key keys[TILE];
    unsigned values[TILE];
    unsigned counters[WARPS][DIGITS];
    unsigned shifts[DIGITS];  // from a place in the tile to that in the whole order
    unsigned warp_sums[WARPS];
  };

  Shared& shared;
  long long count;   // of pairs
  unsigned* tables;  // [pass, block, digit]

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
    const long long end = run_start(blockIdx.x + 1);
    unsigned next_place = first_place(pass);
    for (long long tile = run_start(blockIdx.x); tile < end; tile += TILE) {
      const int length = min(end - tile, (long long)TILE);
      next_place = order_tile({from.keys + tile, from.values + tile}, length, pass, next_place);
      for (int at = threadIdx.x; at < length; at += THREADS) {
        const Key key = shared.keys[at];
        write(shared.shifts[digit_of(key, pass)] + at, key, shared.values[at]);
      }
    }
  }

  // Fills the shared pairs and shifts. `next_place` is that of the next pair with this thread's digit, before and after.
  __device__ unsigned order_tile(Pairs tile, int length, int pass, unsigned next_place) const {
    const int lane = threadIdx.x % 32, first = threadIdx.x / 32 * HELD * 32;
    unsigned* const counters = shared.counters[threadIdx.x / 32];
    Key keys[HELD];
    unsigned values[HELD], ranks[HELD];
#pragma unroll
    for (int n = 0; n < HELD; ++n) {
      const int at = first + 32 * n + lane;
      keys[n] = at < length ? tile.keys[at] : 0;
      values[n] = at < length ? tile.values[at] : 0;
    }
    for (int digit = lane; digit < DIGITS; digit += 32) counters[digit] = 0;
#pragma unroll
    for (int n = 0; n < HELD; ++n)
      if (first + 32 * n < length)
        ranks[n] = rank_in_warp(counters, first + 32 * n + lane < length ? digit_of(keys[n], pass) : DIGITS);
    __syncthreads();
    next_place = place_warps(next_place);
    __syncthreads();
#pragma unroll
    for (int n = 0; n < HELD; ++n) {
      if (first + 32 * n + lane >= length) continue;
      const unsigned at = counters[digit_of(keys[n], pass)] + ranks[n];
      shared.keys[at] = keys[n];
      shared.values[at] = values[n];
    }
    __syncthreads();
    return next_place;
  }

  // Counts each lane's digit, and gives how many of the warp's earlier pairs have it. DIGITS stands for no pair.
  __device__ static unsigned rank_in_warp(unsigned* counters, int digit) {
    const unsigned peers = __match_any_sync(~0u, digit);
    __syncwarp();
    const unsigned before = digit < DIGITS ? counters[digit] : 0;
    __syncwarp();
    if (digit < DIGITS && rank_among(peers) == 0) counters[digit] = before + __popc(peers);
    return before + rank_among(peers);
  }

  // Turns each warp's count of this thread's digit into the place in the tile of its first such pair.
  __device__ unsigned place_warps(unsigned next_place) const {
    const unsigned digit = threadIdx.x;
    unsigned total = 0;
    for (int warp = 0; warp < WARPS && digit < DIGITS; ++warp) total += shared.counters[warp][digit];
    unsigned at = sum_of_lower_digits(total);
    if (digit < DIGITS) shared.shifts[digit] = next_place - at;
    for (int warp = 0; warp < WARPS && digit < DIGITS; ++warp) {
      const unsigned found = shared.counters[warp][digit];
      shared.counters[warp][digit] = at;
      at += found;
    }
    return next_place + total;
  }

  // The place of this block's first pair with this thread's digit.
  __device__ unsigned first_place(int pass) const {
    unsigned total = 0, before = 0;
    if (threadIdx.x < DIGITS) {
#pragma unroll 16
      for (unsigned block = 0; block < gridDim.x; ++block) {
        const unsigned found = counts_of(pass, block)[threadIdx.x];
        total += found;
        before += block < blockIdx.x ? found : 0;
      }
    }
    return sum_of_lower_digits(total) + before;
  }

  // Each digit's thread gives a number. All threads must call this, with a barrier between two calls.
  __device__ unsigned sum_of_lower_digits(unsigned number) const {
    const int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
    unsigned sum = number;
    for (int step = 1; step < 32 && threadIdx.x < DIGITS; step *= 2) {
      const unsigned lower = __shfl_up_sync(~0u, sum, step);
      sum += lane >= step ? lower : 0;
    }
    if (lane == 31) shared.warp_sums[warp] = sum;
    __syncthreads();
    for (int lower = 0; lower < warp; ++lower) sum += shared.warp_sums[lower];
    return sum - number;
  }
};
