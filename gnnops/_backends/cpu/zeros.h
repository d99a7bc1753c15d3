// Products that skip the zeros of their left side, as ReLU, dropout and bags of words leave them. Follows products.h.
// A row adds only its other terms, in their order. Each term then loads its own row of the right side, so that side is
// taken in *slabs* that fit the first cache.

#if defined(__AVX__)
constexpr bool SKIPS_ZEROS = sizeof(real) == 4;
#else
constexpr bool SKIPS_ZEROS = false;
#endif
constexpr int SLAB_ROWS = 64, SLAB_CELLS = 8, SLAB_COLUMNS = SLAB_CELLS * LANES;
// What one row pays for each term, and for each slab. The unit is a dense product's time for one term of one cell.
// Measured on Zen 5.
constexpr int TERM_COST = 12, SLAB_COST = 64;
constexpr int PREFETCHED_ROWS = 4;
static const real ZEROS[WIDTH] = {};

// A bit for each entry that is not 0. NaN has one.
typedef unsigned long long Places;

template <class C>
INLINE Places nonzero_lanes(C cell) {
  if constexpr (!SKIPS_ZEROS) {
    return 0;
  } else if constexpr (sizeof(C) == 64) {
    unsigned short found;
    asm("vcmpneqps %2, %1, %0" : "=k"(found) : "v"(cell), "v"(C{}));
    return found;
  } else {
    unsigned found;
    asm("vmovmskps %1, %0" : "=r"(found) : "x"(cell != 0));
    return found;
  }
}

// Of up to SLAB_ROWS adjacent entries.
INLINE Places nonzeros_along(const real* first, int count) {
  Places found = 0;
  const auto add_cell = [&](int k) INLINED { found |= nonzero_lanes(read_cell<LANES>(first + k)) << k; };
  if (count == SLAB_ROWS) {
    each<SLAB_ROWS / LANES>([&](int cell) INLINED { add_cell(cell * LANES); });
    return found;
  }
  int k = 0;
  for (; k + LANES <= count; k += LANES) add_cell(k);
  for (; k < count; ++k) found |= Places(first[k] != 0) << k;
  return found;
}

// Whether skipping zeros is faster for these rows, which start `stride` apart. A few runs along the diagonal decide.
INLINE bool has_many_zeros(const real* first, long long stride, long long rows, long long length) {
  constexpr int RUNS = 4;
  if (!SKIPS_ZEROS || rows < SLAB_ROWS / 2 || length < LANES) return false;
  const int count = least(SLAB_ROWS, length);
  int terms = 0;
  for (int n = 0; n < RUNS; ++n) {
    const real* const run = first + rows * n / RUNS * stride + (length - count) * n / (RUNS - 1);
    terms += __builtin_popcountll(nonzeros_along(run, count));
  }
  return (RUNS * SLAB_COST + terms * TERM_COST) * divide_up(CELLS, SLAB_CELLS) < RUNS * count * CELLS;
}

// The right side of a product. Its columns come in panels of BLOCK_COLUMNS.
struct Right {
  const real* first;
  long long stride, panel_stride;

  static INLINE Right compact(const real* first) { return {first, WIDTH, BLOCK_COLUMNS}; }
  INLINE const real* at(long long row, int column) const {
    return first + row * stride + column / BLOCK_COLUMNS * panel_stride + column % BLOCK_COLUMNS;
  }
};

// `depth` rows of COLUMNS of the right side, from `row` and `column` on. They are copied unless compact and aligned.
template <int COLUMNS>
struct Slab {
  typedef Block<1, COLUMNS> Row;
  static constexpr int STRIDE = Row::COUNT * LANES;
  int depth, column;
  long long row;
  const real* first;
  // Terms that are added even if 0. That is all of them if the slab is not finite, since 0 times infinity is NaN.
  Places forced = 0;
  Cell copy[SLAB_ROWS * Row::COUNT];

  INLINE Slab(Right right, long long row, int depth, int column)
      : depth(depth), column(column), row(row), first(right.at(row, column)) {
    const bool is_compact = COLUMNS == STRIDE && right.stride == STRIDE && right.panel_stride == BLOCK_COLUMNS;
    if (!is_compact || (size_t)first % sizeof(Cell) != 0) {
      for (int k = 0; k < depth; ++k)
        each<Row::COUNT>([&](int cell) INLINED {
          copy[k * Row::COUNT + cell] = Row::read_at(right.at(row + k, column + cell * LANES), cell);
        });
      first = (const real*)copy;
    }
    Row times_zero = {};
    for (int k = 0; k < depth; ++k) times_zero.add_term(ZEROS, 0, first + k * STRIDE);
    for (const Cell& sum : times_zero.sums)
      if (any_of(sum != 0)) forced = ~0ULL >> (SLAB_ROWS - depth);
  }

  static INLINE Row row_at(const real* first) {
    Row sums;
    sums.load(first, 0);
    return sums;
  }

  // `sums` plus the terms at these places. The left side's entries are `along` apart.
  INLINE Row with_terms(Row sums, const real* left, int along, Places places) const {
    for (places |= forced; places; places &= places - 1) {
      const long long k = __builtin_ctzll(places);
      sums.add_term(left + k * along, 0, first + k * STRIDE);
    }
    return sums;
  }
};

// Calls visit(slab) for slabs that cover the right side, from its first rows to its last.
template <class F>
INLINE void for_slabs(Right right, long long depth, F visit) {
  constexpr int FULL = SLAB_COLUMNS, REST = WIDTH % FULL;
  const long long slabs = divide_up(depth, SLAB_ROWS), step = divide_up(depth, slabs * LANES) * LANES;
  for (long long row = 0; row < depth; row += step) {
    const int count = least(step, depth - row);
    if constexpr (WIDTH >= FULL)
      for (int column = 0; column + FULL <= WIDTH; column += FULL) visit(Slab<FULL>(right, row, count, column));
    if constexpr (REST > 0) visit(Slab<REST>(right, row, count, WIDTH - REST));
  }
}

template <int ENTRIES>
INLINE void prefetch(const real* first) {
  constexpr int LINE = 64 / sizeof(real);
  each<divide_up(ENTRIES, LINE)>([&](int line) INLINED { __builtin_prefetch(first + line * LINE); });
}

// What is added to a finished product, in this order: a row for each of its rows, and one for all. Either may be null.
struct Addends {
  const real *rows, *bias;
};

// out = left @ right + addends. `partial` holds the sums between slabs, and may be `out` unless that is an addend.
// The result has the bits that `add_product` gives, but for the sign of a sum that underflows to 0.
__attribute__((flatten, noinline)) static void multiply_nonzeros(const real* left, long long rows, long long depth,
                                                                 Right right, Addends addends, real* partial,
                                                                 real* out) {
  for_slabs(right, depth, [&](const auto& slab) {
    const bool is_last = slab.row + slab.depth == depth;
    const real* const before = (slab.row == 0 ? ZEROS : partial) + slab.column;
    const long long before_stride = slab.row == 0 ? 0 : WIDTH;
    Places next = nonzeros_along(left + slab.row, slab.depth);
    for (long long row = 0; row < rows; ++row) {
      const real* const entries = left + row * depth + slab.row;
      const long long at = row * WIDTH + slab.column;
      const Places places = next;
      if (row + 1 < rows) next = nonzeros_along(entries + depth, slab.depth);
      prefetch<SLAB_ROWS>(entries + PREFETCHED_ROWS * depth);
      if (slab.row == 0) prefetch<least(WIDTH, SLAB_COLUMNS)>(out + at + PREFETCHED_ROWS * WIDTH);
      auto sums = slab.with_terms(slab.row_at(before + row * before_stride), entries, 1, places);
      if (is_last && addends.rows) sums.add(addends.rows + at, 0);
      if (is_last && addends.bias) sums.add(addends.bias + slab.column, 0);
      sums.store((is_last ? out : partial) + at, 0);
    }
  });
}

// Up to LANES columns of up to SLAB_ROWS rows of the left side. They are copied, since rows of a round length would
// fall into too few sets of the cache.
struct Strip {
  Cell rows[SLAB_ROWS];
  Bits low = {}, high = {};  // the two halves of each column's places

  // It also prefetches the same columns of the next `count` rows.
  INLINE Strip(const real* first, long long stride, int count, int columns) {
    const auto take = [&](Bits& half, int k) INLINED {
      __builtin_prefetch(first + (count + k) * stride, 0, 2);
      if (columns == LANES) rows[k] = read_cell<LANES>(first + k * stride);
      else for (int lane = 0; lane < LANES; ++lane) rows[k][lane] = lane < columns ? first[k * stride + lane] : 0;
      half = 2 * half - __builtin_convertvector(rows[k] != 0, Bits);  // true is -1
    };
    for (int k = count - 1; k >= 32; --k) take(high, k);
    for (int k = least(count, 32) - 1; k >= 0; --k) take(low, k);
  }

  INLINE Places places(int column) const { return low[column] | Places(high[column]) << 32; }
};

// out += left.T @ right, for `columns` of the left side.
__attribute__((flatten, noinline)) static void add_transposed_nonzeros(const real* left, long long left_stride,
                                                                       long long rows, long long columns,
                                                                       const real* right, real* out,
                                                                       long long out_stride) {
  for_slabs(Right::compact(right), rows, [&](const auto& slab) {
    for (long long first = 0; first < columns; first += LANES) {
      const int count = least(LANES, columns - first);
      const Strip strip(left + slab.row * left_stride + first, left_stride, slab.depth, count);
      for (int column = 0; column < count; ++column) {
        real* const total = out + (first + column) * out_stride + slab.column;
        auto sums = slab.with_terms({}, (const real*)strip.rows + column, LANES, strip.places(column));
        sums.add(total, 0);
        sums.store(total, 0);
      }
    }
  });
}
