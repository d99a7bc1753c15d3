// Passes over the edges as the caller listed them, one group for each edge. Those that add atomically are
// strategy="gas": they need no sort, and their sums come out in no fixed order.

struct Unsorted {
  const int *src, *dst;
  long long rows;
  real* sums;   // cleared by the host, like `counts`
  int* counts;
};

// Calls visit(link, target) for this group's edge, unless it was dropped.
template <class F>
INLINE void with_edge(const Unsorted& graph, const Operands& p, F visit) {
  const long long e = (long long)blockIdx.x * GROUPS + threadIdx.x / LANES;
  const int target = e < p.edges ? __ldg(graph.dst + e) : -1;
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

// From compute capability 9.0, one atomic adds 8 or 16 bytes of float32.
template <class S, class C>
INLINE void add_atomically(Lane at, real* array, unsigned row, const C& cells) {
  each<S::LOADS>([&](int n) {
    if (!at.has_pack<S>(n)) return;
    real* to = at.pack_in<S>(array, row, n);
    const int k = n * S::PACK;
#if __CUDA_ARCH__ >= 900
    if constexpr (sizeof(real) == 4 && S::PACK >= 4)
      each<S::PACK / 4>([&](int w) {
        const int c = k + 4 * w;
        atomicAdd((float4*)to + w, make_float4(cells[c], cells[c + 1], cells[c + 2], cells[c + 3]));
      });
    else if constexpr (sizeof(real) == 4 && S::PACK == 2) atomicAdd((float2*)to, make_float2(cells[k], cells[k + 1]));
    else
#endif
      each<S::PACK>([&](int c) { atomicAdd(to + c, cells[k + c]); });
  });
}

template <class Op>
INLINE void scatter_sum(const Unsorted& graph, const Operands& operands) {
  Op op = make<Op>(operands, this_lane());
  with_edge(graph, operands, [&](Link link, int target) {
    typename Op::State state;
    state.clear();
    op.take(state, op.own(target), op.fetch(op.at, link));
    add_atomically<Lane::Values>(op.at, graph.sums, target, state.value);
    if (graph.counts && op.at.head == 0 && op.at.first == 0) atomicAdd(graph.counts + target, 1);
  });
}

// Divides a mean, adds the self term and rounds to the storage type.
template <class Op>
INLINE void finish_sum(const Unsorted& graph, const Operands& operands) {
  const long long row = (long long)blockIdx.x * GROUPS + threadIdx.x / LANES;
  if (row >= graph.rows) return;
  Op op = make<Op>(operands, this_lane());
  typename Op::State state;
  state.clear();
  const auto sums = load<Lane::Values>(op.at, true, (const real*)graph.sums, row);
  each<Lane::Values::CELLS>([&](int k) { state.value[k] = sums[k]; });
  op.finish(state, op.own(row), row, graph.counts ? graph.counts[row] : 0);
}

template <class Op>
INLINE void scatter_count(const Unsorted& graph, const Operands& operands) {
  with_edge(graph, operands, [&](Link, int target) { atomicAdd(graph.counts + target, 1); });
}

// Positive floats are ordered like signed integers, and negative ones against unsigned integers. A word of all
// ones, which the host clears to, loses to everything in both.
INLINE void raise_atomically(float* top, float z) {
  if (__float_as_int(z) >= 0) atomicMax((int*)top, __float_as_int(z));
  else atomicMin((unsigned*)top, __float_as_uint(z));
}
INLINE void raise_atomically(double* top, double z) {
  if (__double_as_longlong(z) >= 0) atomicMax((long long*)top, __double_as_longlong(z));
  else atomicMin((unsigned long long*)top, (unsigned long long)__double_as_longlong(z));
}

// These two stand in for softmax's Measure; Op is its Normalise.
template <class Op>
INLINE void scatter_top(const Unsorted& graph, const Operands& operands) {
  using S = Lane::Values;
  Op op = make<Op>(operands, this_lane());
  with_edge(graph, operands, [&](Link link, int target) {
    const auto edge = op.fetch(op.at, link);
    each<S::CELLS>([&](int k) {
      if (op.at.template has_pack<S>(k / S::PACK))
        raise_atomically(op.at.template pack_in<S>(graph.sums, target, k / S::PACK) + k % S::PACK, edge.scores[k]);
    });
  });
}

template <class Op>
INLINE void scatter_mass(const Unsorted& graph, const Operands& operands) {
  using S = Lane::Values;
  Op op = make<Op>(operands, this_lane());
  with_edge(graph, operands, [&](Link link, int target) {
    const auto scores = op.fetch(op.at, link).scores;
    const auto top = op.top(target);
    add_atomically<S>(op.at, graph.sums, target, cells_of<S>([&](int k) { return Op::shifted(scores[k], top[k]); }));
  });
}

#define UNSORTED_KERNEL(name, driver, Step)                                                           \
  extern "C" __global__ void __launch_bounds__(BLOCK)                                                 \
  name(const int* src, const int* dst, long long rows, real* sums, int* counts, OPERAND_PARAMETERS) { \
    driver<Step<Lane>>({src, dst, rows, sums, counts}, OPERAND_ARGUMENTS);                            \
  }

// Dropout: one thread for each entry, in strides of the grid.
#define ENTRY_KERNEL(name)                                                                                   \
  extern "C" __global__ void __launch_bounds__(BLOCK) name(OPERAND_PARAMETERS) {                             \
    const Operands p = OPERAND_ARGUMENTS;                                                                    \
    for (size_t at = size_t(blockIdx.x) * BLOCK + threadIdx.x; at < size_t(edges) * HEADS;                   \
         at += size_t(gridDim.x) * BLOCK) {                                                                  \
      const bool keep = kept(p, at);                                                                         \
      p.out[at] = T(keep ? real(p.x[at]) * p.boost : real(0));                                               \
      if (HAS_MASK) p.mask[at] = keep;                                                                       \
    }                                                                                                        \
  }
