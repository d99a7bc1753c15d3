// Products of many rows with small matrices, which is what a graph layer's linear maps are. Follows zeros.h.
// The order of every sum follows from the arguments alone, so results do not depend on the number of threads.

constexpr int CHUNK = 96;  // rows that stay in the cache while several blocks read them
constexpr int TASKS_A_THREAD = 8;
constexpr long long WORTH_THREADS = 1 << 21;  // multiplications
constexpr int PACKING_COST = 32;              // of an entry, in multiplications

// A sum over all rows is cut into parts, and a task finds one part's sums for a slice of the features.
constexpr int PART_ROWS = 512, MOST_PARTS = 32, SLICE = 192;
// The parts together hold about this many sums at most. A large matrix then has few parts, but many slices.
constexpr long long MOST_PARTIAL_SUMS = 1 << 22;

INLINE int threads_for(long long requested, long long rows, long long depth) {
  return rows * depth * PADDED < WORTH_THREADS ? 1 : available_threads(requested);
}

// Features [rows, depth], and a matrix [depth, WIDTH] with any strides. gnnops/_backends/cpu/linear.py packs this.
struct Term {
  const real *features, *matrix;
  long long depth, row_stride, column_stride;
};

// A packed matrix is a *panel* for each block's columns, one after another. A panel's rows are BLOCK_COLUMNS apart.
constexpr int PANELS = divide_up(WIDTH, BLOCK_COLUMNS);
constexpr int PACKED_ROWS = 16;  // at a time, so that a transposed matrix is read by whole cache lines

// Writes the panel's rows for one term, and returns where they end.
INLINE real* pack(const Term& term, int first_column, real* to) {
  const int columns = least(BLOCK_COLUMNS, WIDTH - first_column);
  const real* const from = term.matrix + first_column * term.column_stride;
  if (term.column_stride == 1) {
    for (long long k = 0; k < term.depth; ++k)
      __builtin_memcpy(to + k * BLOCK_COLUMNS, from + k * term.row_stride, columns * sizeof(real));
  } else {
    for (long long first = 0; first < term.depth; first += PACKED_ROWS)
      for (int column = 0; column < columns; ++column)
        for (long long k = first; k < least(first + PACKED_ROWS, term.depth); ++k)
          to[k * BLOCK_COLUMNS + column] = from[k * term.row_stride + column * term.column_stride];
  }
  return to + term.depth * BLOCK_COLUMNS;
}

// out = the sum of features @ matrix over the terms + bias. `bias` may be null. Returns 0 if memory ran out.
// Each product is summed from zero, since otherwise all its steps would round at the size of the other addends.
extern "C" int map_rows(const Term* terms, long long count, const real* bias, real* out, long long rows,
                        long long requested) {
  long long depth = 0;
  for (int n = 0; n < count; ++n) depth += terms[n].depth;
  const long long panel_size = (1 + depth) * BLOCK_COLUMNS;  // the bias, and then the matrices
  const int threads = threads_for(requested, rows, depth);
  const long long chunks = divide_up(rows, CHUNK), tasks = least(chunks, TASKS_A_THREAD * threads);
  const Buffer<real> packed(PANELS * panel_size), partials((count > 1 ? tasks * CHUNK : 1) * WIDTH);
  if (!packed.data || !partials.data) return 0;
  parallel_for(PANELS, threads_for(requested, PACKING_COST, depth), [&](long long panel) {
    real* next = packed.data + panel * panel_size;
    const int first = panel * BLOCK_COLUMNS;
    for (int column = first; column < first + BLOCK_COLUMNS; ++column)
      *next++ = bias && column < WIDTH ? bias[column] : 0;
    for (int n = 0; n < count; ++n) next = pack(terms[n], first, next);
  });

  const auto fill = [&](auto zeros, long long row, int column) {
    const real* const biases = packed.data + column / BLOCK_COLUMNS * panel_size;
    const real* panel = biases + BLOCK_COLUMNS;
    real* const result = out + row * WIDTH + column;
    for (int n = 0; n < count; ++n) {
      const long long length = terms[n].depth;
      auto block = zeros;
      block.add_product(Left::rows_of(terms[n].features + row * length, length), panel, BLOCK_COLUMNS, length);
      if (n > 0) block.add(result, WIDTH);
      if (n + 1 == count) block.add(biases, 0);
      block.store(result, WIDTH);
      panel += length * BLOCK_COLUMNS;
    }
  };
  const auto fill_chunk = [&](long long task, long long first, long long end) {
    bool skips = true;
    for (int n = 0; n < count; ++n)
      skips &= has_many_zeros(terms[n].features + first * terms[n].depth, terms[n].depth, end - first, terms[n].depth);
    if (!skips) return for_blocks(first, end, fill);
    Right right = {packed.data + BLOCK_COLUMNS, BLOCK_COLUMNS, panel_size};
    real* const result = out + first * WIDTH;
    for (int n = 0; n < count; ++n) {
      const long long length = terms[n].depth;
      const Addends addends = {n > 0 ? result : nullptr, n + 1 == count ? bias : nullptr};
      real* const partial = n > 0 ? partials.data + task * CHUNK * WIDTH : result;
      multiply_nonzeros(terms[n].features + first * length, end - first, length, right, addends, partial, result);
      right.first += length * BLOCK_COLUMNS;
    }
  };
  parallel_for(tasks, threads, [&](long long task) __attribute__((flatten)) {
    for (long long chunk = chunks * task / tasks; chunk < chunks * (task + 1) / tasks; ++chunk)
      fill_chunk(task, chunk * CHUNK, least(rows, (chunk + 1) * CHUNK));
  });
  return 1;
}

// One block's columns of a chunk. Long rows of a round width fall into too few sets of the cache, so those are copied.
struct Panel {
  static constexpr bool IS_COPIED = WIDTH % 64 == 0 && WIDTH > 4 * BLOCK_COLUMNS;
  static constexpr int STRIDE = IS_COPIED ? BLOCK_COLUMNS : WIDTH;
  Cell copy[IS_COPIED ? CHUNK * BLOCK_CELLS : 1];
  const real* copied = nullptr;

  INLINE const real* of(const real* first, long long rows) {
    if constexpr (!IS_COPIED) return first;
    if (first != copied)
      for (long long row = 0; row < rows; ++row)
        __builtin_memcpy(&copy[row * BLOCK_CELLS], first + row * WIDTH, BLOCK_COLUMNS * sizeof(real));
    copied = first;
    return (const real*)copy;
  }
};

// Adds the rows [low, high) of features.T @ gradient to those of `sums`, which start `stride` apart. Row `depth` is
// for a feature that is always 1.
__attribute__((flatten, noinline)) static void add_products(const real* features, long long depth, const real* gradient,
                                                            long long rows, long long low, long long high, real* sums,
                                                            long long stride) {
  static const real ONE = 1;
  const long long prefetched_rows = divide_up(CHUNK, high - low);  // for each feature
  for (long long row = 0; row < rows; row += CHUNK, features += CHUNK * depth, gradient += CHUNK * WIDTH) {
    const long long count = least(CHUNK, rows - row);
    Panel panel;
    const auto add = [&](auto block, long long k, int column) {
      // The next chunk is prefetched only in the last pass over this one. Sooner, it would evict this one.
      const int ahead = column + BLOCK_COLUMNS < WIDTH ? 0 : CHUNK;
      if constexpr (WIDTH >= 256) {  // each block prefetches its share of the gradient's next panel
        const real* const next = gradient + (ahead ? CHUNK * WIDTH : column + BLOCK_COLUMNS);
        const long long first = (k - low) * prefetched_rows;
        for (long long at = first; at < least(CHUNK, first + BLOCK_ROWS * prefetched_rows); ++at)
          each<BLOCK_CELLS>([&](int cell) INLINED { __builtin_prefetch(next + at * WIDTH + cell * LANES, 0, 2); });
      }
      const Left left = k < depth ? Left::columns_of(features + k, depth, ahead) : Left::columns_of(&ONE, 0, 0);
      // Each chunk's sums start from zero, which rounds far less than one long sum.
      block.add_product(left, panel.of(gradient + column, count), Panel::STRIDE, count);
      block.add(sums + k * stride + column, stride);
      block.store(sums + k * stride + column, stride);
    };
    const long long length = least(high, depth) - low;
    if (has_many_zeros(features + low, depth, count, length))
      add_transposed_nonzeros(features + low, depth, count, length, gradient, sums + low * stride, stride);
    else for_blocks(low, low + length, add);
    if (high > depth) for_blocks(depth, depth + 1, add);
  }
}

// weight [WIDTH, depth] = gradient.T @ features, and bias = the sum of the gradient's rows. `bias` may be null.
// Returns 0 if memory ran out.
extern "C" int sum_products(const real* features, long long depth, const real* gradient, real* weight, real* bias,
                            long long rows, long long requested) {
  const long long height = depth + (bias != nullptr), slices = divide_up(height, SLICE);
  const long long most_parts = least(MOST_PARTS, divide_up(MOST_PARTIAL_SUMS, height * PADDED));
  const long long parts = least(divide_up(rows, PART_ROWS), most_parts);
  const Buffer<Cell> partial(parts * height * CELLS);
  if (!partial.data) return 0;

  const int threads = threads_for(requested, rows, depth);
  parallel_for(parts * slices, threads, [&](long long task) {
    const long long part = task / slices, low = task % slices * SLICE;
    const long long first = rows * part / parts, end = rows * (part + 1) / parts;
    const long long high = least(height, low + SLICE);
    real* const sums = (real*)&partial[part * height * CELLS];
    __builtin_memset(sums + low * PADDED, 0, (high - low) * PADDED * sizeof(real));
    add_products(features + first * depth, depth, gradient + first * WIDTH, end - first, low, high, sums, PADDED);
  });
  parallel_for(slices, threads, [&](long long slice) {
    const long long low = slice * SLICE, high = least(height, low + SLICE);
    for (long long part = 1; part < parts; ++part)
      for (long long cell = low * CELLS; cell < high * CELLS; ++cell)
        partial[cell] += partial[part * height * CELLS + cell];
    const real* const totals = (const real*)partial.data;
    for (long long first = low; first < high; first += PACKED_ROWS)
      for (int column = 0; column < WIDTH; ++column)
        for (long long k = first; k < least(first + PACKED_ROWS, high); ++k)
          (k < depth ? weight[column * depth + k] : bias[column]) = totals[k * PADDED + column];
  });
  return 1;
}

// The two products as stages of edge_tiles.cpp. All arrays are compact, and `left` has `depth` columns.
struct TileProduct {
  const real* left;
  long long depth;
  const real* right;
  real* out;
  long long rows;
};

// out = left @ right. A row's result does not depend on its place.
extern "C" __attribute__((flatten)) int multiply_tile(const void* words) {
  TileProduct p;
  __builtin_memcpy(&p, words, sizeof p);
  if (has_many_zeros(p.left, p.depth, p.rows, p.depth)) {
    multiply_nonzeros(p.left, p.rows, p.depth, Right::compact(p.right), {}, p.out, p.out);
    return 1;
  }
  for_blocks(0, p.rows, [&](auto block, long long row, int column) {
    block.add_product(Left::rows_of(p.left + row * p.depth, p.depth), p.right + column, WIDTH, p.depth);
    block.store(p.out + row * WIDTH + column, WIDTH);
  });
  return 1;
}

// out += left.T @ right; or with a depth of 0, the sum of the rows of `right`.
extern "C" int add_tile_products(const void* words) {
  TileProduct p;
  __builtin_memcpy(&p, words, sizeof p);
  add_products(p.left, p.depth, p.right, p.rows, 0, most(p.depth, 1), p.out, WIDTH);
  return 1;
}

// Whether the compiler has the instructions with which these kernels were measured against the BLAS.
extern "C" int is_fast() {
#if defined(__AVX2__) && defined(__FMA__)
  return 1;
#else
  return 0;
#endif
}
