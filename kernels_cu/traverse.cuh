// The traversal of sorted edges on a GPU.
//
// The plan (sort.cu) lists items, longest first: pieces of split rows, and then whole rows. Each item gets a team. A
// piece or a heavy row gets a block, whose groups merge through shared memory; a medium row gets a warp, whose groups
// merge by shuffles; a light row gets one group. A second launch merges each split row's pieces in a fixed order.
// Nothing is atomic.
//
// The host never reads the plan, and sizes the grid from the graph's sizes. It has a group for every item, a block for
// every piece, and some to spare. Where those are too few, the shortest heavy and medium rows get smaller teams. A loop
// over further work made SpMM 1.07 times slower, so only a pass that leaves a total for each block has one.

struct alignas(16) Item { int row, begin, end, length; };  // `length` is the whole row's

struct Plan {
  const int* header;                  // begins with where the pieces and the used items end
  const int *heavy_end, *medium_end;  // two of the header's other words
  const Item* items;
  const int *indptr, *indices, *ids;
  long long rows, piece;
  char* partial;  // a state for each piece and lane
  real* totals;   // a row for each block
};

// Merges the values of a warp's groups into its first group's, in a fixed order.
template <class State>
INLINE void merge_warp(State& state) {
  constexpr int WORDS = (sizeof(State) + 3) / 4;
#pragma unroll 1
  for (int half = 16; half >= LANES; half /= 2) {
    unsigned words[WORDS] = {};
    memcpy(words, &state, sizeof(State));
    each<WORDS>([&](int w) { words[w] = __shfl_xor_sync(~0u, words[w], half); });
    State other;
    memcpy(&other, words, sizeof(State));
    state.merge(other);
  }
}

// Merges each warp's values into the first warp's, lane by lane.
template <class State>
INLINE void merge_warps(State& state) {
  constexpr int WORDS = (sizeof(State) + 15) / 16, SLICE = WORDS < 8 ? WORDS : 8;
  __shared__ uint4 shared[SLICE][BLOCK / 2];
  for (int half = BLOCK / 2; half >= 32; half /= 2) {
    // The upper half of the threads hands its states to the lower half, SLICE words at a time.
    const bool gives = threadIdx.x >= half && threadIdx.x < 2 * half;
    const bool takes = threadIdx.x < half;
    uint4 words[WORDS] = {};
    memcpy(words, &state, sizeof(State));
    each<(WORDS + SLICE - 1) / SLICE>([&](int round) {
      each<SLICE>([&](int w) {
        if (gives && round * SLICE + w < WORDS) shared[w][threadIdx.x - half] = words[round * SLICE + w];
      });
      __syncthreads();
      each<SLICE>([&](int w) {
        if (takes && round * SLICE + w < WORDS) words[round * SLICE + w] = shared[w][threadIdx.x];
      });
      __syncthreads();
    });
    State other;
    memcpy(&other, words, sizeof(State));
    if (takes) state.merge(other);
  }
}

// Merges all groups' values into group 0's.
template <class State>
INLINE void merge_block(State& state) {
  merge_warps(state);
  if (threadIdx.x < 32) merge_warp(state);
}

// A few cells at a time, since merging takes twice their registers.
template <int N>
INLINE void merge_total(Cells<N>& total) {
  constexpr int PART = 16;
  if constexpr (N <= PART) {
    merge_block(total);
  } else {
    each<(N + PART - 1) / PART>([&](int round) {
      Cells<PART> part;
      each<PART>([&](int k) { part[k] = round * PART + k < N ? total[round * PART + k] : 0; });
      merge_block(part);
      each<PART>([&](int k) {
        if (round * PART + k < N) total[round * PART + k] = part[k];
      });
    });
  }
}

template <class State>
INLINE State& partial_of(const Plan& plan, size_t piece) {
  static_assert(sizeof(State) <= STATE_BYTES, "the host allocates STATE_BYTES for each lane");
  return ((State*)plan.partial)[(piece * TILES + blockIdx.y) * LANES + threadIdx.x % LANES];
}

// Asks for the next step's indices early. SpMM gained up to 3% on wide rows, and other kernels lost up to 7%.
INLINE void expect_indices(const int* last) {
#ifdef __CUDACC_VER_MAJOR__
  if constexpr (LANES >= 16 && VALUE_PACK * sizeof(T) == 16 && IN_FLIGHT == 4)
    asm volatile("prefetch.global.L1 [%0];" ::"l"(last));
#endif
}

// IN_FLIGHT edges' loads are issued before any of them is used.
template <class Op, class Own>
INLINE void walk(Op& op, typename Op::State& state, const Own& own, const Plan& plan, unsigned e, unsigned end,
                 unsigned stride) {
  const auto fetch = [&](size_t at) {
    return op.fetch(op.at, Link{at, Op::READS_ID ? unsigned(__ldg(plan.ids + at)) : 0, __ldg(plan.indices + at)});
  };
  typename Op::Edge edges[IN_FLIGHT];
#pragma unroll 1
  for (; e + IN_FLIGHT <= end; e += stride) {
    each<IN_FLIGHT>([&](int u) { edges[u] = fetch(size_t(e) + u); });
    if (e + stride < end) expect_indices(plan.indices + min(e + stride + IN_FLIGHT, end) - 1);
    each<IN_FLIGHT>([&](int u) { op.take(state, own, edges[u]); });
  }
  if (e >= end) return;
  // The last few are loaded together too. A load past the end repeats the last edge, and is not used.
  each<IN_FLIGHT - 1>([&](int u) { edges[u] = fetch(min(e + u, end - 1)); });
  each<IN_FLIGHT - 1>([&](int u) {
    if (e + u < end) op.take(state, own, edges[u]);
  });
}

// What one group does in a block.
struct Work {
  bool has_item;
  unsigned index;  // of the item
  unsigned team;   // the groups that share it
};

// Which items get which team.
struct Teams {
  static constexpr unsigned WARPS = BLOCK / 32;
  unsigned heavy_end, medium_end, used;

  // With `is_limited`, they fit in the grid: the shortest items of a kind get the next smaller team. The grid has a
  // spare block for every piece (see `item_blocks`). A quarter of the spare blocks are kept for warps.
  static INLINE Teams of(const Plan& plan, bool is_limited) {
    const unsigned pieces = __ldg(plan.header), used = __ldg(plan.header + 1);
    unsigned heavy_end = __ldg(plan.heavy_end), medium_end = __ldg(plan.medium_end);
    if (is_limited) {
      const unsigned spare = gridDim.x - (used + GROUPS - 1) / GROUPS;
      heavy_end = min(heavy_end, max(pieces, LANES == 32 ? spare : spare - spare / 4));
      medium_end = min(medium_end, heavy_end + (spare - heavy_end) * WARPS);
    }
    return {heavy_end, LANES == 32 ? heavy_end : medium_end, used};
  }

  INLINE unsigned first_light_block() const { return heavy_end + (medium_end - heavy_end + WARPS - 1) / WARPS; }
  INLINE unsigned blocks() const { return first_light_block() + (used - medium_end + GROUPS - 1) / GROUPS; }

  INLINE Work work_of(unsigned block) const {
    if (block < heavy_end) return {true, block, GROUPS};
    if (block < first_light_block()) {
      const unsigned index = heavy_end + (block - heavy_end) * WARPS + threadIdx.x / 32;
      return {index < medium_end, index, 32 / LANES};
    }
    const unsigned index = medium_end + (block - first_light_block()) * GROUPS + threadIdx.x / LANES;
    return {index < used, index, 1};
  }
};

template <class Op>
INLINE void take_item(Op& op, const Plan& plan, Work work) {
  const auto [has_item, index, team] = work;
  if (!has_item) return;
  const unsigned member = threadIdx.x / LANES & (team - 1);
  const Item item = plan.items[index];
  const bool is_piece = item.end - item.begin != item.length;
  const auto own = op.own(item.row);
  typename Op::State state;
  state.clear();
  // Exactly one group opens a row: of a shared row, the first group of its first piece.
  if (member == 0 && (!is_piece || item.begin == __ldg(plan.indptr + item.row))) op.open(state, own, item.row);
  walk(op, state, own, plan, item.begin + member * IN_FLIGHT, item.end, team * IN_FLIGHT);
  if constexpr (Op::MERGES) {
    if (team == GROUPS) merge_warps(state);
    if (team > 1 && member < 32 / LANES) merge_warp(state);
    if (member) return;
    if (is_piece) partial_of<typename Op::State>(plan, index) = state;
    else op.finish(state, own, item.row, item.length);
  }
}

template <class Op>
INLINE void by_item(const Plan& plan, const Operands& operands) {
  Op op = make<Op>(operands, this_lane());
  const Teams teams = Teams::of(plan, !Op::SUMS_TOTAL);
  if constexpr (Op::SUMS_TOTAL) {
#pragma unroll 1
    for (unsigned block = blockIdx.x; block < teams.blocks(); block += gridDim.x)
      take_item(op, plan, teams.work_of(block));
    merge_total(op.total);
    if (threadIdx.x < LANES) op.store_total(plan.totals, blockIdx.x);
  } else {
    take_item(op, plan, teams.work_of(blockIdx.x));
  }
}

// A row's pieces are adjacent items. The block that meets the first one finishes the row.
template <class Op>
INLINE void by_split_row(const Plan& plan, const Operands& operands) {
  Op op = make<Op>(operands, this_lane());
  const unsigned pieces = __ldg(plan.header);
  const unsigned piece = plan.piece;
  for (unsigned first = blockIdx.x; first < pieces; first += gridDim.x) {
    const Item item = plan.items[first];
    if (item.begin != __ldg(plan.indptr + item.row)) continue;
    typename Op::State state;
    state.clear();
    for (unsigned n = threadIdx.x / LANES; n < (item.length + piece - 1) / piece; n += GROUPS)
      state.merge(partial_of<typename Op::State>(plan, first + n));
    merge_block(state);
    if (threadIdx.x < LANES) op.finish(state, op.own(item.row), item.row, item.length);
  }
}

// For a pass that visits no edge: one group for each row.
template <class Op>
INLINE void by_row(const Plan& plan, const Operands& operands) {
  const long long row = (long long)blockIdx.x * GROUPS + threadIdx.x / LANES;
  if (row >= plan.rows) return;
  Op op = make<Op>(operands, this_lane());
  typename Op::State state;
  state.clear();
  op.finish(state, op.own(row), row, __ldg(plan.indptr + row + 1) - __ldg(plan.indptr + row));
}

// Adds the blocks' totals in a fixed order: 32 columns to a block, and every eighth row to a warp.
INLINE void sum_totals(const real* totals, long long rows, real* out) {
  constexpr int COLUMNS = TOTAL_COLUMNS, WARPS = BLOCK / 32;
  __shared__ real sums[BLOCK];
  const int column = blockIdx.x * 32 + threadIdx.x % 32;
  real sum = 0;
  for (long long row = threadIdx.x / 32; row < rows && column < COLUMNS; row += WARPS) sum += totals[row * COLUMNS + column];
  sums[threadIdx.x] = sum;
  __syncthreads();
  if (threadIdx.x >= 32 || column >= COLUMNS) return;
  for (int warp = 1; warp < WARPS; ++warp) sum += sums[warp * 32 + threadIdx.x];
  out[column] = sum;
}

// Kernels take flat arguments, because CuPy is slow to pass a struct.
#define PARAMETER(Type, name) , Type name##_
#define ARGUMENT(Type, name) , name##_
#define SIZE_PARAMETER(name) , long long name##_bytes
#define OPERAND_PARAMETERS const int* alarm RESULTS(SIZE_PARAMETER), long long num_edges OPERANDS(PARAMETER)
#define OPERAND_ARGUMENTS Operands{num_edges OPERANDS(ARGUMENT)}

// Sets every bit, which makes each float NaN and each integer -1.
INLINE void spoil(void* result, long long bytes) {
#pragma unroll 1
  for (long long at = (long long)blockIdx.x * BLOCK + threadIdx.x; at < bytes; at += (long long)gridDim.x * BLOCK)
    ((unsigned char*)result)[at] = 0xFF;
}

// An alarm says that the edges are out of date; see gnnops/_backends/cuda/watch.py.
#define SPOIL(name) spoil(name##_, name##_bytes);
#define UNLESS_ALARMED if (alarm && __ldg(alarm)) { RESULTS(SPOIL) } else

// Turing holds at most four blocks.
#if __CUDA_ARCH__ < 800
#define RESIDENT_BLOCKS(wanted) (wanted < 4 ? wanted : 4)
#else
#define RESIDENT_BLOCKS(wanted) wanted
#endif

#define PLANNED_KERNEL(name, driver, Step, resident)                                                              \
  extern "C" __global__ void __launch_bounds__(BLOCK, RESIDENT_BLOCKS(resident))                                  \
  name(long long rows, const int* header, const Item* items, const int* indptr, const int* indices,               \
       const int* ids, const int* heavy_end, const int* medium_end, long long piece, char* partial, real* totals, \
       OPERAND_PARAMETERS) {                                                                                      \
    const Plan plan = {header, heavy_end, medium_end, items, indptr, indices, ids, rows, piece, partial, totals}; \
    UNLESS_ALARMED driver<Step<Lane>>(plan, OPERAND_ARGUMENTS);                                                   \
  }

#define TOTALS_KERNEL(name, Step)                                                           \
  extern "C" __global__ void name(long long rows, const real* totals, OPERAND_PARAMETERS) { \
    UNLESS_ALARMED sum_totals(totals, rows, Step<Lane>::total_array(OPERAND_ARGUMENTS));    \
  }
