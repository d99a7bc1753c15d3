// Passes over the edges as the caller listed them, one group for each edge. Those that add atomically are
// strategy="gas": they need no sort, and their sums come out in no fixed order.

struct Unsorted {
  const int *src, *dst;
  long long rows;
  real* sums;   // [STATE_VECTORS, rows, features], cleared by the host
  int* counts;  // [rows], cleared by the host; null unless the pass reads them

  INLINE real* sum(int vector) const { return sums + vector * rows * (HEADS * VALUE_WIDTH); }
};

// Calls visit(link, target) for this group's edge, unless it was dropped.
template <class F>
INLINE void with_edge(const Unsorted& graph, const Operands& p, F visit) {
  const long long e = (long long)blockIdx.x * GROUPS + threadIdx.x / LANES;
  const int target = e < p.num_edges ? __ldg(graph.dst + e) : -1;
  if (target >= 0) visit(Link{size_t(e), unsigned(e), __ldg(graph.src + e)}, target);
}

template <class Op>
INLINE void by_edge(const Unsorted& graph, const Operands& operands) {
  Op op = make<Op>(operands, this_lane());
  with_edge(graph, operands, [&](Link link, int target) {
    typename Op::State state;
    op.take(state, op.own(target), op.fetch(op.at, link));
  });
}

// The state of a pass that scatters begins with STATE_VECTORS sums, one after another.
template <class State>
INLINE Cell* sum_in(State& state, int vector) { return (Cell*)&state + vector * Lane::Values::CELLS; }

// Adds each edge's share of the state to its row.
template <class Op>
INLINE void scatter_sums(const Unsorted& graph, const Operands& operands) {
  Op op = make<Op>(operands, this_lane());
  with_edge(graph, operands, [&](Link link, int target) {
    typename Op::State state;
    state.clear();
    op.take(state, op.own(target), op.fetch(op.at, link));
    each<Op::STATE_VECTORS>([&](int vector) {
      add_atomically<Lane::Values>(op.at, graph.sum(vector), target, sum_in(state, vector));
    });
    if (graph.counts && op.at.head == 0 && op.at.first == 0) atomicAdd(graph.counts + target, 1);
  });
}

// Reads each row's state back, and finishes the row.
template <class Op>
INLINE void finish_sums(const Unsorted& graph, const Operands& operands) {
  const long long row = (long long)blockIdx.x * GROUPS + threadIdx.x / LANES;
  if (row >= graph.rows) return;
  Op op = make<Op>(operands, this_lane());
  typename Op::State state;
  state.clear();
  each<Op::STATE_VECTORS>([&](int vector) {
    const auto sums = load<Lane::Values>(op.at, true, (const real*)graph.sum(vector), row);
    each<Lane::Values::CELLS>([&](int k) { sum_in(state, vector)[k] = sums[k]; });
  });
  op.finish(state, op.own(row), row, graph.counts ? graph.counts[row] : 0);
}

#define UNSORTED_KERNEL(name, driver, Step)                                                           \
  extern "C" __global__ void __launch_bounds__(BLOCK)                                                 \
  name(const int* src, const int* dst, long long rows, real* sums, int* counts, OPERAND_PARAMETERS) { \
    UNLESS_ALARMED driver<Step<Lane>>({src, dst, rows, sums, counts}, OPERAND_ARGUMENTS);             \
  }

// One entry of a [rows, heads] array, for a pass without a graph.
struct Entry {
  size_t index, row;
  int head;

  INLINE Bits low_row_bits() const { return row; }
  INLINE Cell load(const T* array) const { return real(array[index]); }
  INLINE void store(T* array, Cell value) const { array[index] = T(value); }
  INLINE void store_flags(unsigned char* array, bool flag) const { array[index] = flag; }
};

// One thread for each entry, in strides of the grid.
template <class Op>
INLINE void by_entry(const Operands& operands) {
  const size_t count = size_t(operands.num_edges) * HEADS, stride = size_t(gridDim.x) * BLOCK;
  for (size_t index = size_t(blockIdx.x) * BLOCK + threadIdx.x; index < count; index += stride)
    make<Op>(operands, Lane{}).take(Entry{index, index / HEADS, int(index % HEADS)});
}

#define ENTRY_KERNEL(name, Step) \
  extern "C" __global__ void __launch_bounds__(BLOCK) name(OPERAND_PARAMETERS) { by_entry<Step<Lane>>(OPERAND_ARGUMENTS); }
