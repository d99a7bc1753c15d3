// Sorts the edges by (row, column, id) and plans the traversal, with every size known beforehand.
//
// The plan sorts candidates for items. Candidate i < rows is row i. After the rows come two slots for each window
// of `piece` edges, since at most two pieces start in a window: one of the long row that covers its first edge,
// and the first of a long row that starts inside it. Unused candidates sort last. The sort is stable, so a row's
// pieces stay adjacent and in order, and the plan is the same on every run.
//
// A large graph takes one launch for each step. A small one takes them all in one block.

struct alignas(16) Item { int row, begin, end, length; };

// Classes of item, as keys. Within the heavy and the light ones, longer is smaller.
constexpr Key PIECE = 0, FIRST_HEAVY = 1, FIRST_LIGHT = 64;

struct Job {
  long long rows, edges, slots, piece, light, column_bits, plan_bits;
  const int *src, *dst, *labels;  // with labels, light rows run label by label
  int* header;                    // where the pieces, the heavy items and the used items end
  Item* items;
  int *indptr, *indices, *ids;
  Key* keys;                      // two buffers of `capacity` each, like `values`
  unsigned* values;
  long long capacity;
  Tables tables;

  __device__ Pairs pairs(int side) const { return {keys + side * capacity, values + side * capacity}; }
  __device__ Key unused() const { return (Key(1) << plan_bits) - 1; }

  template <class F>
  __device__ static void for_each(long long count, F visit) {
    for (long long at = (long long)blockIdx.x * blockDim.x + threadIdx.x; at < count; at += (long long)gridDim.x * blockDim.x)
      visit(at);
  }

  // How many of `count` ascending values are below `bound`.
  template <class E>
  __device__ static long long below(const E* ascending, long long count, E bound) {
    long long low = 0;
    while (low < count) {
      const long long middle = (low + count) / 2;
      if (ascending[middle] < bound) low = middle + 1;
      else count = middle;
    }
    return low;
  }

  __device__ void key_edges() const {
    for_each(edges, [&](long long e) {
      keys[e] = dst[e] < 0 ? Key(rows) << column_bits : Key(dst[e]) << column_bits | Key(src[e]);
      values[e] = e;
    });
  }

  __device__ void write_rows(Pairs sorted) const {
    for_each(edges, [&](long long e) {
      const Key key = sorted.keys[e];
      indices[e] = key >> column_bits == Key(rows) ? -1 : int(key & ((Key(1) << column_bits) - 1));
      ids[e] = sorted.values[e];
    });
    for_each(rows + 1, [&](long long row) { indptr[row] = below(sorted.keys, edges, Key(row) << column_bits); });
  }

  // Row -1 where the candidate is unused.
  __device__ Item item_of(long long candidate) const {
    const Item none = {-1, 0, 0, 0};
    if (candidate < rows) {
      const int begin = indptr[candidate], end = indptr[candidate + 1];
      return end - begin > piece ? none : Item{int(candidate), begin, end, end - begin};
    }
    const long long window = (candidate - rows) / 2 * piece;
    const bool inside = (candidate - rows) % 2;
    const long long covered = inside ? window + piece - 1 : window;
    if (covered >= indptr[rows]) return none;
    const int row = below(indptr, rows + 1, int(covered + 1)) - 1, begin = indptr[row], end = indptr[row + 1];
    const long long start = inside ? begin : begin + (window - begin + piece - 1) / piece * piece;
    if (end - begin <= piece || start >= end || (inside && begin <= window)) return none;
    return {row, int(start), int(min(start + piece, (long long)end)), end - begin};
  }

  __device__ void key_items() const {
    for_each(rows + slots, [&](long long candidate) {
      const Item item = item_of(candidate);
      keys[candidate] = item.row < 0          ? unused()
                        : item.length > piece ? PIECE
                        : item.length > light ? FIRST_HEAVY + (piece - item.length) * 62 / piece
                        : labels              ? FIRST_LIGHT + labels[item.row]
                                              : FIRST_LIGHT + (light - item.length) * 128 / light;
      values[candidate] = candidate;
    });
  }

  __device__ void write_items(Pairs sorted) const {
    for_each(rows + slots, [&](long long at) { items[at] = item_of(sorted.values[at]); });
    for_each(4, [&](long long k) {
      const Key bound = k == 0 ? FIRST_HEAVY : k == 1 ? FIRST_LIGHT : k == 2 ? unused() : 0;
      header[k] = below(sorted.keys, rows + slots, bound);
    });
  }
};

#define JOB_PARAMETERS                                                                                            \
  long long rows, int* header, Item* items, int* indptr, int* indices, int* ids, long long edges, long long slots, \
      long long piece, long long light, long long column_bits, long long plan_bits, const int* src,               \
      const int* dst, const int* labels, Key* keys, unsigned* values, long long capacity, unsigned* block_table,  \
      unsigned* warp_table
#define JOB                                                                                                  \
  Job{rows, edges, slots, piece, light, column_bits, plan_bits, src, dst, labels, header, items, indptr,     \
      indices, ids, keys, values, capacity, {block_table, warp_table}}

extern "C" __global__ void sort_key_edges(JOB_PARAMETERS) { JOB.key_edges(); }
extern "C" __global__ void sort_key_items(JOB_PARAMETERS) { JOB.key_items(); }
extern "C" __global__ void sort_write_rows(JOB_PARAMETERS, long long passes) { JOB.write_rows(JOB.pairs(passes % 2)); }
extern "C" __global__ void sort_write_items(JOB_PARAMETERS, long long passes) { JOB.write_items(JOB.pairs(passes % 2)); }

extern "C" __global__ void __launch_bounds__(BLOCK) sort_count(JOB_PARAMETERS, long long count, long long pass) {
  SHARED_RADIX(radix, BLOCK);
  radix.count_digits(JOB.pairs(pass % 2), count, 8 * pass, JOB.tables);
}

extern "C" __global__ void __launch_bounds__(BLOCK) sort_move(JOB_PARAMETERS, long long count, long long pass) {
  SHARED_RADIX(radix, BLOCK);
  radix.move_pairs(JOB.pairs(pass % 2), JOB.pairs(1 - pass % 2), count, 8 * pass, JOB.tables);
}

extern "C" __global__ void __launch_bounds__(SMALL_BLOCK)
sort_small(JOB_PARAMETERS, long long edge_passes, long long plan_passes) {
  SHARED_RADIX(radix, SMALL_BLOCK);
  const Job job = JOB;
  const auto sort = [&](long long count, int passes) {
    __syncthreads();
    for (int pass = 0; pass < passes; ++pass) {
      radix.count_digits(job.pairs(pass % 2), count, 8 * pass, job.tables);
      __syncthreads();
      radix.move_pairs(job.pairs(pass % 2), job.pairs(1 - pass % 2), count, 8 * pass, job.tables);
      __syncthreads();
    }
    return job.pairs(passes % 2);
  };
  job.key_edges();
  job.write_rows(sort(edges, edge_passes));
  __syncthreads();
  job.key_items();
  job.write_items(sort(rows + slots, plan_passes));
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
