// A message's runs (operators/message.h) on a GPU. A group's lanes take a run's packs in turn.

// Only the widest runs have packs of several elements, and are ever divided among tiles.
template <int WIDTH>
struct Run {
  static constexpr bool WIDEST = WIDTH == VALUE_WIDTH;
  static constexpr int PACK = WIDEST ? VALUE_PACK : 1, PACKS = WIDTH / PACK;
  static constexpr int LOADS = WIDEST ? VALUE_LOADS : (WIDTH + LANES - 1) / LANES;

  // Which pack this lane's nth is. Every lane holds a single element.
  static INLINE int pack(Lane at, int n) { return WIDTH == 1 ? 0 : (WIDEST ? at.first : at.first % LANES) + n * LANES; }
  static INLINE bool has(Lane at, int n) {
    return WIDTH == 1 || (WIDEST ? CHUNKS : 1) * LOADS * LANES == PACKS || pack(at, n) < PACKS;
  }
  // Where an element is held.
  static constexpr int lane_of(int place) { return place / PACK % LANES; }
  static constexpr int cell_of(int place) { return place / PACK / LANES * PACK + place % PACK; }
};
template <class At, int WIDTH> constexpr int CELLS = Run<WIDTH>::PACK * Run<WIDTH>::LOADS;

INLINE int head_of(Lane at) { return at.head; }

INLINE int as_index(float x) { return __float_as_int(x); }
INLINE int as_index(double x) { return int(__double_as_longlong(x)); }
INLINE Cell as_cell(int x) { return sizeof(real) == 4 ? real(__int_as_float(x)) : real(__longlong_as_double(x)); }
INLINE Cell as_cell(unsigned x) { return as_cell(int(x)); }
template <class E> INLINE Cell as_cell(E x) { return Cell(x); }
INLINE Bits as_bits(Cell x) { return as_index(x); }
INLINE Cell to_number(Bits x) { return int(x); }
typedef unsigned long long Longs;
INLINE Longs widen(Bits x) { return x; }
INLINE Bits truncate(Longs x) { return Bits(x); }
INLINE Cell fused(Cell a, Cell b, Cell c) { return fma(a, b, c); }

template <int N, int STATEMENTS, class F>
INLINE void for_cells(F body) { each<N>(body); }

// Always unrolled: an array with a varying index would leave the registers.
template <int ROWS, int N, class F>
INLINE void for_rows(F body) {
#pragma unroll
  for (int n = 0; n < ROWS; ++n) body(n);
}

// Halves stay packed until they are used.
template <class At, int WIDTH, class E>
struct Loaded {
  Pack<E, Run<WIDTH>::PACK> pack[Run<WIDTH>::LOADS];
  INLINE Cell operator[](int k) const { return as_cell(pack[k / Run<WIDTH>::PACK].get(k % Run<WIDTH>::PACK)); }
};

template <int WIDTH, class E>
INLINE Loaded<Lane, WIDTH, E> load_run(Lane at, const E* first) {
  using R = Run<WIDTH>;
  Loaded<Lane, WIDTH, E> loaded = {};
  each<R::LOADS>([&](int n) {
    if (R::has(at, n)) loaded.pack[n].read(first + R::pack(at, n) * R::PACK);
  });
  return loaded;
}

// Keeps the compiler from loading through `first` ahead of time: a whole matrix would not fit the registers.
template <class E>
INLINE const E* anew(const E* first) {
#ifdef __CUDACC_VER_MAJOR__
  asm volatile("" : "+l"(first));
#endif
  return first;
}

template <int WIDTH, class E>
INLINE void expect_run(Lane, const E*) {}

INLINE int stored_as(int*, Cell x) { return as_index(x); }
template <class E> INLINE E stored_as(E*, Cell x) { return E(x); }

template <int WIDTH, class E>
INLINE void store_run(Lane at, E* first, const Cell* cells) {
  using R = Run<WIDTH>;
  // What several lanes or tiles compute, the first of them stores.
  if (WIDTH == 1 ? at.first != 0 : !R::WIDEST && at.first >= LANES) return;
  each<R::LOADS>([&](int n) {
    Pack<E, R::PACK> pack;
    each<R::PACK>([&](int k) { pack.set(k, stored_as(first, cells[n * R::PACK + k])); });
    if (R::has(at, n)) pack.write(first + R::pack(at, n) * R::PACK);
  });
}

// The place of cell k within its run.
template <int WIDTH>
INLINE Index places(Lane at, int k) {
  using R = Run<WIDTH>;
  return R::pack(at, k / R::PACK) * R::PACK + k % R::PACK;
}

// `inside` if cell k is part of the run, and `outside` if it is past its end.
template <int WIDTH>
INLINE Cell within(Lane at, int k, Cell inside, Cell outside) {
  return Run<WIDTH>::has(at, k / Run<WIDTH>::PACK) ? inside : outside;
}

// All lanes of a group must call the functions below together.
INLINE unsigned group_lanes() { return (0xffffffffu >> (32 - LANES)) << (threadIdx.x % 32 / LANES * LANES); }

// One element of a run, in every lane.
template <int WIDTH, int PLACE>
INLINE Cell element(const Cell* cells) {
  const Cell mine = cells[Run<WIDTH>::cell_of(PLACE)];
  return LANES == 1 ? mine : __shfl_sync(group_lanes(), mine, Run<WIDTH>::lane_of(PLACE), LANES);
}

INLINE Cell larger(Cell a, Cell b) { return fmax(a, b); }

// Element n of the run `results` combines partial[n] over the lanes.
template <int WIDTH, class F>
INLINE void combine_lanes(Cell* partial, Cell* results, F combine) {
  using R = Run<WIDTH>;
  each<CELLS<Lane, WIDTH>>([&](int k) { results[k] = 0; });
  each<WIDTH>([&](int n) {
    Cell result = partial[n];
#pragma unroll
    for (int step = LANES / 2; step; step /= 2) result = combine(result, __shfl_xor_sync(group_lanes(), result, step));
    if (WIDTH == 1 || threadIdx.x % LANES == R::lane_of(n)) results[R::cell_of(n)] = result;
  });
}

template <int WIDTH>
INLINE void sum_lanes(Cell* partial, Cell* sums) { combine_lanes<WIDTH>(partial, sums, [](Cell a, Cell b) { return a + b; }); }
template <int WIDTH>
INLINE void largest_lanes(Cell* partial, Cell* tops) { combine_lanes<WIDTH>(partial, tops, [](Cell a, Cell b) { return larger(a, b); }); }

INLINE bool first_lane() { return threadIdx.x % LANES == 0; }
