// The inner loop of every matrix product: a block of sums in registers. Follows vectors.h.

constexpr int WIDTH = VALUE_WIDTH;  // of the rows that lie along the lanes
constexpr int CELLS = divide_up(WIDTH, LANES), PADDED = CELLS * LANES;
// A block of sums takes up to three quarters of the registers.
constexpr int BLOCK_CELLS = least(CELLS, REGISTERS / 8), BLOCK_ROWS = 8 * BLOCK_CELLS <= REGISTERS / 2 ? 8 : 6;
constexpr int BLOCK_COLUMNS = BLOCK_CELLS * LANES;

// The left side of a product. Its entry (row, k) is first[row * down + k * along].
// Step k also prefetches ahead[k * ahead_step] for a later block. That may lie past the array, and is never read.
struct Left {
  const real* first;
  long long down, along;
  const real* ahead;
  long long ahead_step;

  // For an array with `depth` columns: as it is, and transposed.
  static INLINE Left rows_of(const real* first, long long depth) {
    return {first, depth, 1, first + BLOCK_ROWS * depth, BLOCK_ROWS};
  }
  static INLINE Left columns_of(const real* first, long long depth, int rows_ahead) {
    return {first, 1, depth, first + rows_ahead * depth, depth};
  }
};

// sum + a * b, rounded as in a larger block. For Zen 2 and 3, g++ would not fuse the only such step of a loop.
INLINE Cell fused_sum(Cell sum, Cell a, Cell b) {
#if defined(__FMA__)
  if constexpr (sizeof(real) == 4) asm("vfmadd231ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
  else asm("vfmadd231pd %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
  return sum;
#else
  return sum + a * b;
#endif
}

// ROWS rows of COLUMNS sums, in registers.
template <int ROWS, int COLUMNS>
struct Block {
  static constexpr int COUNT = divide_up(COLUMNS, LANES), LAST = COLUMNS - (COUNT - 1) * LANES;
  Cell sums[ROWS * COUNT];

  // Written out by the template, since after `each` g++ would keep the sums of a partial cell in memory.
  template <int N = 0, class F>
  INLINE void each_sum(F visit) {
    visit(sums[N], N / COUNT, N % COUNT);
    if constexpr (N + 1 < ROWS * COUNT) each_sum<N + 1>(visit);
  }

  // The last cell of a row may be partial.
  static INLINE Cell read_at(const real* from, int cell) {
    return cell + 1 < COUNT ? read_cell<LANES>(from) : read_cell<LAST>(from);
  }

  INLINE void load(const real* first, long long stride) {
    each_sum([&](Cell& sum, int row, int cell) INLINED { sum = read_at(first + row * stride + cell * LANES, cell); });
  }

  INLINE void add(const real* first, long long stride) {
    each_sum([&](Cell& sum, int row, int cell) INLINED { sum += read_at(first + row * stride + cell * LANES, cell); });
  }

  // Adds the product of one column, whose entries are `down` apart, and one row.
  INLINE void add_term(const real* left, long long down, const real* right) {
    Block<1, COLUMNS> factors;
    factors.load(right, 0);
    if constexpr (ROWS * COUNT == 1) sums[0] = fused_sum(sums[0], splat(*left), factors.sums[0]);
    else each_sum([&](Cell& sum, int row, int cell) INLINED { sum += splat(left[row * down]) * factors.sums[cell]; });
  }

  // Adds the product of `depth` columns of `left` and as many rows of `right`.
  INLINE void add_product(Left left, const real* right, long long stride, long long depth) {
    for (long long k = 0; k < depth; ++k, left.first += left.along, right += stride) {
      __builtin_prefetch(left.ahead + k * left.ahead_step);
      add_term(left.first, left.down, right);
    }
  }

  INLINE void store(real* first, long long stride) {
    each_sum([&](Cell& sum, int row, int cell) INLINED {
      if (cell + 1 < COUNT) write_cell<LANES>(first + row * stride + cell * LANES, sum);
      else write_cell<LAST>(first + row * stride + cell * LANES, sum);
    });
  }
};

// Covers the rows [first, end) of WIDTH columns with calls of visit(block, row, column). Each block is zero.
template <class F>
INLINE void for_blocks(long long first, long long end, F visit) {
  const auto down = [&](auto tall, auto pair, auto single, int column) {
    long long row = first;
    for (; row + BLOCK_ROWS <= end; row += BLOCK_ROWS) visit(tall, row, column);
    for (; row + 2 <= end; row += 2) visit(pair, row, column);
    if (row < end) visit(single, row, column);
  };
  constexpr int FULL = BLOCK_COLUMNS, REST = WIDTH % FULL;
  if constexpr (WIDTH >= FULL)
    for (int column = 0; column + FULL <= WIDTH; column += FULL)
      down(Block<BLOCK_ROWS, FULL>{}, Block<2, FULL>{}, Block<1, FULL>{}, column);
  if constexpr (REST > 0) down(Block<BLOCK_ROWS, REST>{}, Block<2, REST>{}, Block<1, REST>{}, WIDTH - REST);
}
