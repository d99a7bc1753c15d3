// A message's runs (kernels_cu/operators/message.h) on a CPU: adjacent elements in adjacent lanes.

// How many of a run's elements this tile holds. Only the widest runs are ever divided among tiles.
template <class At, int WIDTH> constexpr int HELD = WIDTH == VALUE_WIDTH ? At::Values::RUN : WIDTH;
template <class At, int WIDTH> constexpr int CELLS = divide_up(HELD<At, WIDTH>, LANES);

template <int WIDTH, class At>
INLINE int first_held(At at) { return WIDTH == VALUE_WIDTH ? at.feature() : 0; }

template <class At>
INLINE int head_of(At at) { return at.head(); }

INLINE Index as_index(Cell x) { return (Index)x; }
INLINE Cell as_cell(Index x) { return (Cell)x; }
INLINE Cell as_cell(Cell x) { return x; }
INLINE Cell as_cell(Bits x) { return as_cell(__builtin_convertvector((Vector<int>)x, Index)); }
INLINE Bits as_bits(Cell x) { return __builtin_convertvector(as_index(x), Bits); }
INLINE Cell to_number(Bits x) { return __builtin_convertvector((Vector<int>)x, Cell); }
typedef Vector<unsigned long long> Longs;
INLINE Longs widen(Bits x) { return __builtin_convertvector(x, Longs); }
INLINE Bits truncate(Longs x) { return __builtin_convertvector(x, Bits); }

// a * b + c. Hiding `a` keeps the compiler from sharing the product with an unfused use of it.
INLINE Cell fused(Cell a, Cell b, Cell c) { return opaque(a) * b + c; }

// Unrolling keeps a state in registers. A long body gains nothing from that, and would be slow to compile.
// So would a state of MANY_SUMS, which lives in memory anyway.
template <int N, int STATEMENTS, class F>
INLINE void for_cells(F body) {
  if constexpr (N == 1 || (N <= 16 && N * STATEMENTS <= (MANY_SUMS ? 16 : 400))) {
    each<N>(body);
  } else {
#pragma GCC unroll 1
    for (int k = 0; k < N; ++k) body(k);
  }
}

// Unrolling pays only for a few cells. A loop over more is no slower, and compiles far sooner.
template <int ROWS, int N, class F>
INLINE void for_rows(F body) {
  if constexpr (ROWS == 1 || ROWS * N <= 32) {
    each<ROWS>(body);
  } else {
#pragma GCC unroll 1
    for (int n = 0; n < ROWS; ++n) body(n);
  }
}

// It is read when it is used, so it takes no registers until then. A single element fills every lane.
template <int COUNT, class E>
struct Unread {
  const E* first;
  INLINE Cell operator[](int k) const {
    if constexpr (COUNT == 1 && same<E, real>) return splat(*first);
    else if constexpr (COUNT == 1 && (same<E, int> || same<E, unsigned>)) return as_cell(splat_index(*first));
    else if constexpr (COUNT == 1) return splat(read_cell<1>(first)[0]);
    else if (COUNT % LANES && k == COUNT / LANES) return as_cell(read_cell<COUNT % LANES ? COUNT % LANES : 1>(first + k * LANES));
    else return as_cell(read_cell<LANES>(first + k * LANES));
  }
};
template <class At, int WIDTH, class E> using Loaded = Unread<HELD<At, WIDTH>, E>;

template <int WIDTH, class At, class E>
INLINE Loaded<At, WIDTH, E> load_run(At at, const E* first) { return {first + first_held<WIDTH>(at)}; }

// Keeps the compiler from loading through `first` ahead of time, which would only copy a matrix to the stack.
template <class E>
INLINE const E* anew(const E* first) {
  asm volatile("" : "+r"(first));
  return first;
}

// Asks for the cache lines of a run that an edge further on will load or store.
template <int WIDTH, class At, class E>
INLINE void expect_run(At at, const E* first) {
  if (At::PREFETCHES) prefetch<HELD<At, WIDTH> * sizeof(E)>(first + first_held<WIDTH>(at));
}

template <int WIDTH, class At, class E>
INLINE void store_run(At at, E* first, const Cell* cells) {
  if (WIDTH != VALUE_WIDTH && at.feature()) return;  // the first tile stores what every tile computes
  constexpr int N = CELLS<At, WIDTH>, LAST = HELD<At, WIDTH> - (N - 1) * LANES;
  typedef typename Choose<same<E, int>, Index, Cell>::type Value;
  first += first_held<WIDTH>(at);
  const auto write_whole = [&](int k) { write_cell<LANES>(first + k * LANES, (Value)cells[k]); };
  if constexpr (MANY_SUMS) for_cells<N - 1, 16>(write_whole);
  else each<N - 1>(write_whole);
  write_cell<LAST>(first + (N - 1) * LANES, (Value)cells[N - 1]);
}

// The place within its run of each lane of cell k.
template <int WIDTH, class At>
INLINE Index places(At at, int k) {
  Index lanes = {};
  each<WIDTH == 1 ? 1 : LANES>([&](int lane) { lanes[lane] = lane; });
  return lanes + (first_held<WIDTH>(at) + k * LANES);
}

// `inside` where a lane of cell k is part of the run, and `outside` in the lanes past its end.
template <int WIDTH, class At>
INLINE Cell within(At at, int k, Cell inside, Cell outside) {
  return WIDTH % LANES == 0 || k < WIDTH / LANES ? inside : places<WIDTH>(at, k) < splat_index(WIDTH) ? inside : outside;
}

// One element of a run, in every lane.
template <int WIDTH, int PLACE>
INLINE Cell element(const Cell* cells) { return splat(cells[PLACE / LANES][PLACE % LANES]); }

// Element n of the run `sums` is the sum of the lanes of partial[n].
template <int WIDTH>
INLINE void sum_lanes(Cell* partial, Cell* sums) {
  each<WIDTH / LANES>([&](int k) { sums[k] = sum_runs<LANES, LANES>(partial + k * LANES); });
  if constexpr (WIDTH % LANES != 0) sums[WIDTH / LANES] = sum_runs<WIDTH % LANES, LANES>(partial + WIDTH / LANES * LANES);
}

INLINE Cell larger(Cell a, Cell b) { return b > a ? b : a; }

// Element n of the run `tops` is the largest lane of partial[n].
template <int WIDTH>
INLINE void largest_lanes(Cell* partial, Cell* tops) {
  each<divide_up(WIDTH, LANES)>([&](int k) { tops[k] = splat(0); });
  each<WIDTH>([&](int n) {
    real top = partial[n][0];
    each<LANES>([&](int lane) { top = partial[n][lane] > top ? partial[n][lane] : top; });
    if (WIDTH == 1) tops[0] = splat(top);
    else tops[n / LANES][n % LANES] = top;
  });
}

INLINE Index first_lane() {
  Index first = {};
  first[0] = -1;
  return first;
}
