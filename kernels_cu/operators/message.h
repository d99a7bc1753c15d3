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
//   larger, largest_lanes<WIDTH>             the same for a maximum, which ignores NaN
//   as_index, as_bits, as_cell               a 32-bit word travels as the bits of a cell
//   to_number, widen, truncate               a word as a signed number; a word as 64 bits, and back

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

// A float32, rounded to the nearest half with ties to even.
INLINE Cell to_bfloat16(Cell x) {
  const Bits bits = as_bits(x);
  return x == x ? as_cell((bits + 0x7fff + (bits >> 16 & 1)) & 0xffff0000) : x;
}

INLINE Cell to_float16(Cell x) {
  // Adding 2^13 times the leading power of two rounds away the 13 bits that float16 lacks.
  const Cell size = math::absolute(x), leading = as_cell(as_bits(x) & 0x7f800000);
  const Cell shift = product(leading < splat(0x1p-14) ? splat(0x1p-14) : leading, splat(0x1p13));
  const Cell nearest = size >= splat(65520) ? splat(infinity()) : size + shift - shift;
  return as_cell(as_bits(nearest) | (as_bits(x) & 0x80000000));
}

// A 64-bit integer travels as two words (gnnops/_compiler/expr/integers.py). Its arithmetic wraps around.
INLINE Longs joined(Cell low, Cell high) { return widen(as_bits(high)) << 32 | widen(as_bits(low)); }
INLINE Cell low_word(Longs x) { return as_cell(truncate(x)); }
INLINE Cell high_word(Longs x) { return as_cell(truncate(x >> 32)); }
INLINE Index unsigned_order(Cell word) { return as_index(as_cell(as_bits(word) ^ 0x80000000)); }

// With the low word read as signed, a small negative number does not come from two large ones.
INLINE Cell nearest_float(Cell low, Cell high) {
  return product(to_number(as_bits(high)) + to_number(as_bits(low) >> 31), splat(0x1p32)) + to_number(as_bits(low));
}

namespace math {
// a ** b, where all lanes have the same b.
INLINE Cell power_by(Cell a, Cell b) {
  const auto is = [&](real exponent) { return !any_of(b != splat(exponent)); };
  if (is(1)) return a;
  if (is(2)) return product(a, a);
  if (is(-1)) return 1 / a;
  if (is(0.5)) return sqrt(a);
  if (is(-0.5)) return rsqrt(a);
  return power(a, b);
}
}  // namespace math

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
