// The traversal of sorted edges on a GPU.
//
// The plan (sort.cu) lists items, longest first: pieces of split rows, then heavy rows, then light ones. A piece
// or a heavy row gets a whole block, whose groups merge through shared memory; a light row gets one group. A
// second launch merges each split row's pieces in a fixed order. Nothing is atomic.
//
// Blocks stride over the work, so any grid is right. The host may therefore size it from bounds, and never has to
// read the plan.

struct alignas(16) Item { int row, begin, end, length; };  // `length` is the whole row's

struct Plan {
  const int* header;  // where the pieces, the heavy items and the used items end
  const Item* items;
  const int *indptr, *indices, *ids;
  long long rows, piece;
  char* partial;  // a state for each piece and lane
  real* totals;   // a row for each block
};

// Merges all groups' values into group 0's, in a fixed order.
template <class State>
INLINE void merge_block(State& state) {
  constexpr int WORDS = (sizeof(State) + 15) / 16, SLICE = WORDS < 8 ? WORDS : 8;
  __shared__ uint4 shared[SLICE][BLOCK / 2];
  for (int half = BLOCK / 2; half >= LANES; half /= 2) {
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

// IN_FLIGHT edges' loads are issued before any of them is used.
template <class Op, class Own>
INLINE void walk(Op& op, typename Op::State& state, const Own& own, const Plan& plan, unsigned e, unsigned end,
                 unsigned stride) {
  const auto fetch = [&](size_t at) {
    return op.fetch(op.at, Link{at, Op::READS_ID ? unsigned(__ldg(plan.ids + at)) : 0, __ldg(plan.indices + at)});
  };
#pragma unroll 1
  for (; e + IN_FLIGHT <= end; e += stride) {
    typename Op::Edge edges[IN_FLIGHT];
    each<IN_FLIGHT>([&](int u) { edges[u] = fetch(size_t(e) + u); });
    each<IN_FLIGHT>([&](int u) { op.take(state, own, edges[u]); });
  }
#pragma unroll 1
  for (; IN_FLIGHT > 1 && e < end; ++e) op.take(state, own, fetch(e));
}

template <class Op>
INLINE void by_item(const Plan& plan, const Operands& operands) {
  Op op = make<Op>(operands, this_lane());
  const unsigned group = threadIdx.x / LANES;
  const unsigned heavy = __ldg(plan.header + 1), count = __ldg(plan.header + 2);
  const unsigned blocks = heavy + (count - heavy + GROUPS - 1) / GROUPS;
#pragma unroll 1
  for (unsigned block = blockIdx.x; block < blocks; block += gridDim.x) {
    const bool whole_block = block < heavy;
    const unsigned index = whole_block ? block : heavy + (block - heavy) * GROUPS + group;
    if (index >= count) break;
    const Item item = plan.items[index];
    const bool is_piece = item.end - item.begin != item.length;
    const auto own = op.own(item.row);
    typename Op::State state;
    state.clear();
    // Exactly one group opens a row: of a shared row, the first group of its first piece.
    if (!whole_block || (group == 0 && (!is_piece || item.begin == __ldg(plan.indptr + item.row))))
      op.open(state, own, item.row);
    walk(op, state, own, plan, item.begin + (whole_block ? group * IN_FLIGHT : 0), item.end,
         whole_block ? GROUPS * IN_FLIGHT : IN_FLIGHT);
    if constexpr (Op::MERGES) {
      if (whole_block) merge_block(state);
      if (whole_block && group) continue;
      if (is_piece) partial_of<typename Op::State>(plan, index) = state;
      else op.finish(state, own, item.row, item.length);
    }
  }
  if constexpr (Op::SUMS_TOTAL) {
    merge_total(op.total);
    if (group == 0) op.store_total(plan.totals, blockIdx.x);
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
       const int* ids, long long piece, char* partial, real* totals, OPERAND_PARAMETERS) {                        \
    UNLESS_ALARMED                                                                                                \
    driver<Step<Lane>>({header, items, indptr, indices, ids, rows, piece, partial, totals}, OPERAND_ARGUMENTS);   \
  }

#define TOTALS_KERNEL(name, Step)                                                           \
  extern "C" __global__ void name(long long rows, const real* totals, OPERAND_PARAMETERS) { \
    UNLESS_ALARMED sum_totals(totals, rows, Step<Lane>::total_array(OPERAND_ARGUMENTS));    \
  }
