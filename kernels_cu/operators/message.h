// The pass of a message. gnnops/_compiler/emit/source.py generates its `Arithmetic`.
//
// A message's values are cut into runs: adjacent elements that are computed alike. A worker holds a run of WIDTH
// elements in CELLS<At, WIDTH> cells, and a run of one element in every lane. A tile is one head, or a part of each
// of its widest runs. A back end supplies these, in runs.h or runs.cuh:
//
//   load_run<WIDTH>(at, first)[k]            cell k of the run that starts at `first`
//   store_run<WIDTH>(at, first, cells)
//   expect_run<WIDTH>(at, first)             a hint that it will be loaded or stored soon
//   anew(first)                              the same pointer, for a load that must not be hoisted
//   for_cells<CELLS, STATEMENTS>(body)       the loop over a run's cells
//   for_rows<ROWS, CELLS>(body)              the loop over a small matrix's rows
//   element<WIDTH, PLACE>(cells)             one element, in every lane
//   within<WIDTH>, sum_lanes<WIDTH>          the two steps of a sum along a run
//   as_index, as_cell                        an index travels as the bits of a cell

// `State`, `Own` and `Edge`, the constants that describe the pass, and the loads and arithmetic of its steps.
template <class At>
struct Arithmetic;

template <int SIZE, class At, class E>
INLINE E* row_in(At at, E* array, unsigned row) {
  return array + (size_t(row) * HEADS + head_of(at)) * SIZE;
}

// An index out of range reads the last row.
template <int SIZE, class At, class E>
INLINE const E* row_in_table(At at, const E* table, unsigned index, unsigned length) {
  return table + (size_t(head_of(at)) * length + (index < length ? index : length - 1)) * SIZE;
}

// A small matrix has ROWS runs of WIDTH elements, which start STRIDE elements apart. These are its three products.

// Adding -0 changes no bit. It is hidden in a product: a compiler that dropped it could choose which of the first two
// rows to fuse, and choose differently in another kernel.
template <int N>
INLINE void start_sum(Cell* sum) {
  for_cells<N, 1>([&](int k) { sum[k] = product(splat(-1), splat(0)); });
}

// Adds each row, times its factor, to `sum`.
template <int WIDTH, int ROWS, int STRIDE, class At, class E>
INLINE void add_rows(At at, Cell* sum, const Cell* factors, const E* matrix) {
  constexpr int N = CELLS<At, WIDTH>;
  for_rows<ROWS, N>([&](int n) {
    const auto row = load_run<WIDTH>(at, anew(matrix + n * STRIDE));
    for_cells<N, 1>([&](int k) { sum[k] = fused(factors[n], row[k], sum[k]); });
  });
}

// For each row, the partial sum of its product with `run`.
template <int WIDTH, int ROWS, int STRIDE, class At, class Run, class E>
INLINE void dot_rows(At at, Cell* partial, const Run& run, const E* matrix) {
  constexpr int N = CELLS<At, WIDTH>;
  for_rows<ROWS, N>([&](int n) {
    const auto row = load_run<WIDTH>(at, anew(matrix + n * STRIDE));
    Cell sum = splat(0);
    for_cells<N, 1>([&](int k) { sum = within<WIDTH>(at, k, fused(run[k], row[k], sum), sum); });
    partial[n] = sum;
  });
}

// Adds `run`, times each factor, to rows of N cells that lie end to end.
template <int N, int ROWS, class Run>
INLINE void add_outer(Cell* rows, const Cell* factors, const Run& run) {
  for_rows<ROWS, N>([&](int n) {
    for_cells<N, 1>([&](int k) { rows[n * N + k] = fused(factors[n], run[k], rows[n * N + k]); });
  });
}

// Stores rows that lie end to end as a matrix.
template <int WIDTH, int ROWS, int STRIDE, class At, class E>
INLINE void store_rows(At at, E* matrix, const Cell* rows) {
  constexpr int N = CELLS<At, WIDTH>;
  for_rows<ROWS, N>([&](int n) { store_run<WIDTH>(at, matrix + n * STRIDE, rows + n * N); });
}

INLINE Cell index_cell(int index) { return as_cell(splat_index(index)); }

// The hash that attention's dropout uses, with an element's position in the place of the head.
INLINE Cell noise(Cell low_word, Cell high_word, Cell row, Cell position) {
  return to_number(key_of(as_bits(low_word), as_bits(high_word), as_bits(position)).hash(as_bits(row), splat_bits(0)));
}

template <class At>
struct Message : Pass<At> {
  using Steps = Arithmetic<At>;
  using Own = typename Steps::Own;
  using Edge = typename Steps::Edge;
  using Pass<At>::p;
  using Pass<At>::at;
  static constexpr bool READS_ID = Steps::READS_ID;

  struct alignas(STATE_ALIGNMENT) State : Steps::State {
    INLINE void clear() { Steps::clear(*this); }
    INLINE void merge(const State& other) { Steps::merge(*this, other); }
  };

  Cells<Steps::TOTAL_CELLS> total = {};

  INLINE Own own(int row) const { return Steps::own(p, at, row); }

  template <class Where>
  INLINE Edge fetch(Where at, Link link) const { return Steps::fetch(p, at, link); }

  INLINE void take(State& state, const Own& own, const Edge& edge) { Steps::take(p, at, state, total.cell, own, edge); }

  INLINE void finish(State& state, const Own&, int row, int count) const { Steps::finish(p, at, state, row, count); }

  INLINE void store_total(real* array, unsigned row) const { Steps::store_total(at, array, row, total.cell); }
};
