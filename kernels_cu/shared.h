// What the operators share on every back end.
//
// A worker (a GPU lane, or a CPU thread) holds part of a tile of heads, as a few cells. A Cell is a scalar on a
// GPU and a vector on a CPU, so operators use only arithmetic, comparisons and ?: on it. A value for each head
// is a Cell too. A back end supplies this vocabulary, where `at` says which tile and S is its Keys or Values:
//
//   load<S>(at, present, array, row)[k]   cell k of a row; zeros unless `present`
//   gather<S>                             the same for an input that is `gathered`, of which there may be a copy
//   store<S>(at, array, row, cells)
//   load_head, store_head                 the same for [rows, heads] arrays
//   load_packed, store_packed             four values for each head, in a layout of the back end's choice
//   spread<S>(head, k)                    a head's value in the shape of cell k
//   dot<S>(a, b)                          for each head, the sum of products over its cells
//   product(a, b)                         a * b, never fused with a sum
//
// A pass is a template on the tile type. It has a State that can be merged, and these steps:
//
//   own(row)                              loads what all of a row's edges need
//   open(state, own, row)                 runs once for each row, before its edges
//   fetch(at, link)                       loads what one edge needs; apart from `take`, so that loads start early
//   take(state, own, edge)                adds one edge to the state
//   finish(state, own, row, count)        stores the row's results
//
// A pass may set IN_STEPS, and offer `take` in three parts too. A CPU then runs each part on a few edges in turn:
//
//   rate(state, own, edge)                returns the edge's Factors; RATES_ROWS says whether it reads features
//   settle(state, own, edge, factors)     changes them, now that the edges around it are rated (optional)
//   add(state, own, edge, factors)        adds the edge's features to the state
//
// The operator's Python class declares the rest, from which gnnops/_backends/problem.py generates:
//
//   OPERANDS(X)                           the type and name of each operand and scalar
//   HAS_<NAME>                            whether an operand is present; an absent one is null
//   WALKS, MERGES, SUMS_TOTAL             each pass's traits, in a struct derived from it

#define FIELD(Type, name) Type name;
struct Operands {
  long long num_edges;
  OPERANDS(FIELD)
};

// One edge, as a traversal presents it.
struct Link {
  size_t position;  // in row order
  unsigned id;      // in the caller's order
  int node;         // the end that is not the row
};

// The lowest finite value. `real` is an integer type where the features are integers.
template <class E> constexpr E LOWEST_OF = E(1ULL << (8 * sizeof(E) - 1));
template <> constexpr float LOWEST_OF<float> = -3.4028234663852886e38f;
template <> constexpr double LOWEST_OF<double> = -1.7976931348623157e308;
constexpr real LOWEST = LOWEST_OF<real>;

// A running softmax subtracts a shift from each score. It keeps the shift until a score exceeds it by this much,
// so that it rarely has to rescale its sums.
constexpr real HEADROOM = 8;

// So that a GPU moves a state 16 bytes at a time.
constexpr int STATE_ALIGNMENT = alignof(Cell) > 16 ? alignof(Cell) : 16;

template <int N>
struct Cells {
  Cell cell[N ? N : 1];  // C++ has no empty array
  INLINE Cell& operator[](int k) { return cell[k]; }
  INLINE Cell operator[](int k) const { return cell[k]; }
  INLINE void clear() { each<(N ? N : 1)>([&](int k) { cell[k] = splat(0); }); }
  INLINE void add(const Cells& other) { each<N>([&](int k) { cell[k] += other[k]; }); }
  INLINE void merge(const Cells& other) { add(other); }
};

template <class S, class F>
INLINE Cells<S::CELLS> cells_of(F cell) {
  Cells<S::CELLS> result;
  each<S::CELLS>([&](int k) { result[k] = cell(k); });
  return result;
}

// to += head * from
template <class S, int N, class From>
INLINE void add_scaled(Cells<N>& to, Cell head, const From& from) {
  each<N>([&](int k) { to[k] += spread<S>(head, k) * from[k]; });
}

// to *= head
template <class S, int N>
INLINE void scale(Cells<N>& to, Cell head) {
  each<N>([&](int k) { to[k] *= spread<S>(head, k); });
}

// 1 / x, or 0 for the empty sum of a row without edges.
INLINE Cell inverse(Cell x) { return x == splat(0) ? splat(0) : splat(1) / x; }

// The defaults of a pass.
template <class At>
struct Pass {
  static constexpr bool READS_ID = true;  // false spares the load of Link::id
  static constexpr bool IN_STEPS = false;
  struct State {
    INLINE void clear() {}
    INLINE void merge(const State&) {}
  };

  const Operands& p;
  const At at;
  // A pass that sums over all edges hides this with its own `total`, and has `store_total(array, row)`.
  static constexpr int total = 0;

  template <class S, class O> INLINE void open(S&, const O&, int) {}
  template <class S, class O, class E, class F> INLINE void settle(S&, const O&, const E&, F&) const {}
  template <class S, class O> INLINE void finish(S&, const O&, int, int) const {}
};

// A pass is an aggregate whose innermost base is Pass.
template <class Op, class At>
INLINE Op make(const Operands& operands, At at) {
  return Op{Pass<At>{operands, at}};
}
