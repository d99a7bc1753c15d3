// Sorts the edges by (row, column, id) and plans the traversal, with every size known beforehand.
//
// The plan sorts candidates for items. Candidate i < rows is row i. After the rows come two slots for each window
// of `piece` edges, since at most two pieces start in a window: one of the long row that covers its first edge,
// and the first of a long row that starts inside it. Unused candidates sort last. The sort is stable, so a row's
// pieces stay adjacent and in order, and the plan is the same on every run.
//
// A large graph takes one launch for each step. A small one takes them all in one block. A second row of blocks may
// sort the other direction.

struct alignas(16) Item { int row, begin, end, length; };

// An item's key is 0 for a piece. A whole row's is smaller the longer the row is, unless it comes from a label.
// Whole rows have at most 4,096 edges, the longest piece. That takes 144 keys, so none is as small as a piece's.
constexpr Key PIECE = 0, SHORTEST = 144, FIRST_LABEL = 145;

// Keeps five bits of a length: sixteen steps from each power of two to the next, and none that spans such a power.
__device__ Key length_key(int length) {
  const int more = max(length - 1, 0), bits = 32 - __clz(more), dropped_bits = max(bits - 5, 0);
  return SHORTEST - (16 * dropped_bits + (more >> dropped_bits));
}

// How many of `count` ascending keys are below `bound`.
__device__ long long below(const Key* ascending, long long count, Key bound) {
  long long low = 0;
  while (low < count) {
    const long long middle = (low + count) / 2;
    if (ascending[middle] < bound) low = middle + 1;
    else count = middle;
  }
  return low;
}

// `out` is laid out as gnnops/_structure/layout.py says, and `scratch` as gnnops/_backends/cuda/sorting.py does.
struct Job {
  long long rows, edges, slots, piece, column_bits, edge_passes, plan_passes;
  const int *src, *dst, *labels;  // with labels, rows of up to LONGEST_LABELLED edges run label by label
  int* out;                       // begins with the header
  Key* scratch;

  __device__ long long candidates() const { return rows + slots; }
  __device__ Item* items() const { return (Item*)(out + HEADER); }
  __device__ int* indptr() const { return (int*)(items() + candidates()); }

  // A pass reads one side of the scratch and writes the other. Each side has the edges' pairs, and then the plan's.
  __device__ long long capacity() const { return edges + candidates(); }
  __device__ Pairs pairs_from(long long at) const { return {scratch + at, (unsigned*)(scratch + 2 * capacity()) + at}; }
  __device__ Pairs edge_pairs(int pass) const { return pairs_from(pass % 2 * capacity()); }
  __device__ Pairs plan_pairs(int pass) const { return pairs_from(pass % 2 * capacity() + edges); }
  __device__ unsigned* tables() const { return (unsigned*)(scratch + 3 * capacity()); }

  __device__ Key edge_key(long long e) const {
    return dst[e] < 0 ? Key(rows) << column_bits : Key(dst[e]) << column_bits | Key(src[e]);
  }

  __device__ int row_start(long long row) const {
    return below(edge_pairs(edge_passes).keys, edges, Key(row) << column_bits);
  }

  // Row -1 where the candidate is unused. `start_of` gives a row's first position.
  template <class F>
  __device__ Item item_of(long long candidate, F start_of) const {
    const Item none = {-1, 0, 0, 0};
    if (candidate < rows) {
      const int begin = start_of(candidate), end = start_of(candidate + 1);
      return end - begin > piece ? none : Item{int(candidate), begin, end, end - begin};
    }
    const long long window = (candidate - rows) / 2 * piece;
    const bool inside = (candidate - rows) % 2;
    const long long covered = inside ? window + piece - 1 : window;
    const long long row = covered < edges ? edge_pairs(edge_passes).keys[covered] >> column_bits : rows;
    if (row == rows) return none;
    const int begin = start_of(row), end = start_of(row + 1);
    const long long start = inside ? begin : begin + (window - begin + piece - 1) / piece * piece;
    if (end - begin <= piece || start >= end || (inside && begin <= window)) return none;
    return {int(row), int(start), int(min(start + piece, (long long)end)), end - begin};
  }

  __device__ Key item_key(Item item) const {
    if (item.row < 0) return (Key(1) << 8 * plan_passes) - 1;
    if (item.length > piece) return PIECE;
    return labels && item.length <= LONGEST_LABELLED ? FIRST_LABEL + labels[item.row] : length_key(item.length);
  }

  template <class R>
  __device__ void key_edges(const R& by_edge) const {
    by_edge.clear(edge_passes + plan_passes);
    if (blockIdx.x == 0 && threadIdx.x < HEADER) out[threadIdx.x] = 0;
    __syncthreads();
    by_edge.for_own([&](long long e) { by_edge.put(edge_pairs(0), e, edge_key(e), e, 0, edge_passes); });
  }

  template <class R>
  __device__ void write_edges(const R& by_edge) const {
    const Pairs sorted = edge_pairs(edge_passes);
    int *indices = indptr() + rows + 1, *ids = indices + edges;
    by_edge.for_own([&](long long e) {
      const Key key = sorted.keys[e];
      indices[e] = key >> column_bits == Key(rows) ? -1 : int(key & ((Key(1) << column_bits) - 1));
      ids[e] = sorted.values[e];
    });
    if (blockIdx.x == 0 && threadIdx.x == 0) indptr()[rows] = row_start(rows);
  }

  template <class R>
  __device__ void key_items(const R& by_item) const {
    by_item.for_own([&](long long candidate) {
      const Item item = item_of(candidate, [&](long long row) { return row_start(row); });
      const Key key = item_key(item);
      by_item.put(plan_pairs(0), candidate, key, candidate, 0, plan_passes);
      if (candidate < rows) indptr()[candidate] = item.row < 0 ? row_start(candidate) : item.begin;
      if (key == PIECE) atomicAdd(out, 1);
      if (item.row >= 0) atomicAdd(out + 1, 1);
      for (int word = 2; word < HEADER && item.length > 1 << word; ++word) atomicAdd(out + word, 1);
    });
  }

  // The steps are: the edges' keys, their passes, the items' keys, and their passes.
  template <int THREADS>
  __device__ void take(int step) const {
    __shared__ typename Radix<THREADS>::Shared shared;
    const Radix<THREADS> by_edge = {shared, edges, tables()};
    const Radix<THREADS> by_item = {shared, candidates(), by_edge.counts_of(edge_passes, 0)};
    const int edge_pass = step - 1, plan_pass = step - edge_passes - 2;
    if (step == 0) {
      key_edges(by_edge);
    } else if (edge_pass < edge_passes) {
      by_edge.move(edge_pairs(edge_pass), edge_pass, [&](unsigned place, Key key, unsigned e) {
        by_edge.put(edge_pairs(edge_pass + 1), place, key, e, edge_pass + 1, edge_passes);
      });
    } else if (plan_pass < 0) {
      write_edges(by_edge);
      key_items(by_item);
    } else if (plan_pass < plan_passes) {
      by_item.move(plan_pairs(plan_pass), plan_pass, [&](unsigned place, Key key, unsigned candidate) {
        if (plan_pass + 1 < plan_passes) by_item.put(plan_pairs(plan_pass + 1), place, key, candidate, plan_pass + 1, plan_passes);
        else items()[place] = item_of(candidate, [&](long long row) { return indptr()[row]; });
      });
    }
  }
};

#define JOB_PARAMETERS(n)                                                                                        \
  long long rows##n, long long edges##n, long long slots##n, long long piece##n,                                 \
      long long column_bits##n, long long edge_passes##n, long long plan_passes##n, const int* src##n,           \
      const int* dst##n, const int* labels##n, int* out##n, Key* scratch##n
#define JOB(n)                                                                                                   \
  Job{rows##n, edges##n, slots##n, piece##n, column_bits##n, edge_passes##n, plan_passes##n, src##n,             \
      dst##n, labels##n, out##n, scratch##n}

extern "C" __global__ void __launch_bounds__(BLOCK) sort_step(JOB_PARAMETERS(0), JOB_PARAMETERS(1), long long step) {
  (blockIdx.y ? JOB(1) : JOB(0)).take<BLOCK>(step);
}

extern "C" __global__ void __launch_bounds__(SMALL_BLOCK) sort_small(JOB_PARAMETERS(0), JOB_PARAMETERS(1), long long steps) {
  for (int step = 0; step < steps; ++step) {
    (blockIdx.y ? JOB(1) : JOB(0)).take<SMALL_BLOCK>(step);
    __syncthreads();
  }
}

// One round of label propagation (vote.h): a warp for each row, a lane for each voter.
extern "C" __global__ void vote(long long rows, long long columns, const int* indptr, const int* indices,
                                const int* labels, int* chosen, long long round) {
  const long long row = ((long long)blockIdx.x * blockDim.x + threadIdx.x) / 32;
  if (row >= rows) return;
  const int lane = threadIdx.x % 32, begin = indptr[row], length = indptr[row + 1] - begin;
  const int label = lane < length ? labels[indices[begin + voter(lane, length, round)]] : -1;
  const int votes = __popc(__match_any_sync(~0u, label));
  unsigned long long best = label < 0 ? 0 : standing(votes, label, round);
  for (int step = 16; step; step /= 2) best = max(best, __shfl_xor_sync(~0u, best, step));
  if (lane == 0) chosen[row] = elected(best, row, columns);
}
