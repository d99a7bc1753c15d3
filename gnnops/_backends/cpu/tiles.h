// How a tile of heads lies in vector registers, and the loads and stores that follow from it.

// PART features of each of COUNT heads that are WIDTH wide. Narrow heads share a cell where they divide it.
template <int COUNT, int PART, int WIDTH_>
struct Shape {
  static constexpr int HEAD_COUNT = COUNT, WIDTH = WIDTH_;
  static constexpr bool SHARED = COUNT > 1 && PART < LANES && PART == power_of_two(PART);
  static constexpr int RUN = SHARED ? COUNT * PART : PART;  // adjacent elements
  static constexpr int PER_RUN = divide_up(RUN, LANES), CELLS = SHARED ? PER_RUN : COUNT * PER_RUN;
  static constexpr int LAST = RUN - (PER_RUN - 1) * LANES;
  static constexpr int SPAN = (COUNT - 1) * WIDTH + PART;
  static constexpr int offset(int k) { return k / PER_RUN * WIDTH + k % PER_RUN * LANES; }
  static constexpr bool ends_run(int k) { return k % PER_RUN == PER_RUN - 1; }
};

template <int COUNT, int KEY_PART, int VALUE_PART, bool AHEAD = false>
struct Tile {
  static constexpr int HEAD_COUNT = COUNT;
  static constexpr bool PREFETCHES = AHEAD;  // a load through this tile only asks for the cache lines
  using Keys = Shape<COUNT, KEY_PART, KEY_WIDTH>;
  using Values = Shape<COUNT, VALUE_PART, VALUE_WIDTH>;
  int first_head, first_feature;
  const T* staged = nullptr;  // with STAGED_BYTES: a compact copy of this tile of the gathered array
  INLINE int head() const { return COUNT == HEADS ? 0 : first_head; }
  INLINE int feature() const { return VALUE_PART == VALUE_WIDTH ? 0 : first_feature; }
  INLINE Tile<COUNT, KEY_PART, VALUE_PART, true> ahead() const { return {first_head, first_feature, staged}; }
};

// A row's part of a tile. It is read when it is used, so it takes no registers until then.
template <class S, class E>
struct Slice {
  const E* first;
  INLINE auto operator[](int k) const {
    return S::ends_run(k) ? read_cell<S::LAST>(first + S::offset(k)) : read_cell<LANES>(first + S::offset(k));
  }
};

// Only a row's first lines are prefetched: the processor's own prefetcher then fetches the rest.
constexpr int PREFETCH_LINES = WIDE_TILES ? 8 : 4;

template <int BYTES>
INLINE void prefetch(const void* first) {
  // Without the empty statement g++ finds that the loop has no effect, and deletes it.
  const auto ask = [&](int offset) { __builtin_prefetch((const char*)first + offset); asm volatile(""); };
  each<least(divide_up(BYTES, 64), PREFETCH_LINES)>([&](int line) { ask(64 * line); });
  if (BYTES != power_of_two(BYTES) && BYTES % 64 && BYTES <= 64 * PREFETCH_LINES) ask(BYTES - 1);
}

template <class S, class At, class E>
INLINE E* place(At at, E* array, size_t row) {
  return array + (at.head() * S::WIDTH + at.feature()) + row * HEADS * S::WIDTH;
}

template <class S, class At, class E>
INLINE Slice<S, E> load(At at, bool present, const E* array, size_t row) {
  static E zeros[S::SPAN];
  if (!present) return {zeros};
  if (At::PREFETCHES) prefetch<S::SPAN * sizeof(E)>(place<S>(at, array, row));
  return {place<S>(at, array, row)};
}

template <class S, class At>
INLINE Slice<S, T> gather(At at, bool present, const T* array, size_t row) {
  if (!STAGED_BYTES) return load<S>(at, present, array, row);
  const T* first = at.staged + row * (STAGED_BYTES / sizeof(T));
  if (At::PREFETCHES) prefetch<divide_up(S::SPAN * sizeof(T), 64) * 64>(first);
  return {first};
}

template <class S, class At, class E, class C>
INLINE void store(At at, E* array, size_t row, const C& cells) {
  E* first = place<S>(at, array, row);
  each<S::CELLS>([&](int k) {
    if (S::ends_run(k)) write_cell<S::LAST>(first + S::offset(k), cells[k]);
    else write_cell<LANES>(first + S::offset(k), cells[k]);
  });
}

// A tile of one head keeps that head's value in every lane, so spreading it costs nothing.
template <int STRIDE = 1, class At>
INLINE Cell load_head(At at, bool present, const real* array, size_t row) {
  if (!present) return splat(0);
  const real* first = array + (row * HEADS + at.head()) * STRIDE;
  if (At::PREFETCHES) {
    prefetch<1>(first);
    return splat(0);
  }
  if (At::HEAD_COUNT == 1) return splat(*first);
  if (STRIDE == 1) return read<real, At::HEAD_COUNT>(first);
  Cell v = {};
  each<At::HEAD_COUNT>([&](int head) { v[head] = first[head * STRIDE]; });
  return v;
}

template <int STRIDE = 1, class At>
INLINE void store_head(At at, real* array, size_t row, Cell v) {
  real* first = array + (row * HEADS + at.head()) * STRIDE;
  if (STRIDE == 1) write<real, At::HEAD_COUNT>(first, v);
  else each<At::HEAD_COUNT>([&](int head) { first[head * STRIDE] = v[head]; });
}

template <class At>
INLINE void expect_store(At at, real* array, size_t row) {
  if (At::PREFETCHES) __builtin_prefetch(array + row * HEADS + at.head(), 1);
}

// What attention's backward pass gathers for a target. Each of the four values has the tile's heads side by side.
struct Packed { Cell score, shift, normaliser, delta; };

template <class At>
INLINE Packed load_packed(At at, const real* array, size_t row) {
  constexpr int N = At::HEAD_COUNT;
  const real* first = array + (row * HEADS + at.head()) * 4;
  if (At::PREFETCHES) {
    prefetch<4 * N * sizeof(real)>(first);
    return Packed{};
  }
  const auto part = [&](int k) { return N == 1 ? splat(first[k]) : read<real, N>(first + k * N); };
  return {part(0), part(1), part(2), part(3)};
}

template <class At>
INLINE void store_packed(At at, real* array, size_t row, Packed v) {
  constexpr int N = At::HEAD_COUNT;
  real* first = array + (row * HEADS + at.head()) * 4;
  write<real, N>(first, v.score);
  write<real, N>(first + N, v.shift);
  write<real, N>(first + 2 * N, v.normaliser);
  write<real, N>(first + 3 * N, v.delta);
}

template <class At, class F>
INLINE Bits head_bits(At at, F of_head) {
  Bits v = splat_bits(of_head(at.head()));
  for (int head = 1; head < At::HEAD_COUNT; ++head) v[head] = of_head(at.head() + head);
  return v;
}

template <class S>
INLINE Cell spread(Cell heads, int k) {
  if (S::HEAD_COUNT == 1) return heads;
  const auto head = [&](int lane) { return S::SHARED ? (k * LANES + lane) / S::WIDTH % LANES : k / S::PER_RUN; };
  if (BLOCK == LANES) return shuffle(heads, heads, head);
  // A cell's heads all lie in one block, unless they are single lanes. The compiler shares this step among cells.
  if (S::SHARED && S::WIDTH == 1) return heads;
  const Cell block = opaque(shuffle(heads, heads, [&](int lane) { return head(0) / BLOCK * BLOCK + lane % BLOCK; }));
  return shuffle(block, block, [&](int lane) { return lane / BLOCK * BLOCK + head(lane) % BLOCK; });
}

// Adds the lanes that lie GAP apart, and halves the number of cells.
template <int N, int GAP, class F>
INLINE void add_neighbours(Cell* cells, F first) {
  each<(N + 1) / 2>([&](int k) {
    const Cell a = cells[2 * k], b = cells[least(2 * k + 1, N - 1)];
    cells[k] = shuffle(a, b, first) + shuffle(a, b, [&](int lane) { return first(lane) + GAP; });
  });
}

// N cells hold runs of RUN lanes, of which SUMMED have been added. Blocks keep to themselves until the last step.
template <int N, int RUN, int SUMMED = 1>
INLINE Cell sum_runs(Cell* cells) {
  if constexpr (SUMMED < least(RUN, BLOCK)) {
    add_neighbours<N, 1>(cells, [](int lane) {
      return lane / BLOCK * BLOCK + 2 * lane % BLOCK + (2 * (lane % BLOCK) < BLOCK ? 0 : LANES);
    });
    return sum_runs<(N + 1) / 2, RUN, 2 * SUMMED>(cells);
  } else if constexpr (RUN > BLOCK) {
    add_neighbours<N, BLOCK>(cells, [](int lane) { return lane / BLOCK * LANES + lane % BLOCK; });
    return cells[0];
  } else {
    constexpr int PER = BLOCK / RUN, BLOCKS = LANES / BLOCK;  // PER runs of each block of a cell stay adjacent
    return shuffle(cells[0], cells[0], [](int run) {
      return run / PER % BLOCKS * BLOCK + run / PER / BLOCKS * PER + run % PER;
    });
  }
}

template <class S, class A, class B>
INLINE Cell dot(const A& a, const B& b) {
  constexpr int N = S::SHARED ? S::CELLS : S::HEAD_COUNT, PER = S::CELLS / N;
  Cell sums[N];
  each<N>([&](int n) {
    sums[n] = product(a[n * PER], b[n * PER]);
    each<PER - 1>([&](int k) { sums[n] += a[n * PER + k + 1] * b[n * PER + k + 1]; });
  });
  return sum_runs<N, S::SHARED ? S::WIDTH : LANES>(sums);
}
