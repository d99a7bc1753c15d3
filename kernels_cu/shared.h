// What the operators share on every back end.
//
// A worker (a GPU lane, or a CPU thread) holds part of a tile of heads, as a few cells. A Cell is a scalar on a
// GPU and a vector on a CPU, so operators use only arithmetic, comparisons and ?: on it. A value for each head
// is a Cell too. The vocabulary that a back end supplies, where `at` says which tile and S is its Keys or Values:
//
//   load<S>(at, present, array, row)[k]   cell k of a row; zeros unless `present`
//   gather<S>                             the same for Reduce's x, of which a CPU may have staged a copy
//   store<S>(at, array, row, cells)
//   load_head, store_head                 the same for [rows, heads] arrays
//   load_packed, store_packed             four values for each head, in a layout of the back end's choice
//   spread<S>(head, k)                    a head's value in the shape of cell k
//   dot<S>(a, b)                          for each head, the sum of products over its cells
//   product(a, b)                         a * b, never fused with a sum
//
// A pass is a template on the tile type with a State that can be merged, and these steps:
//
//   own(row)                              what all of a row's edges need
//   open(state, own, row)                 once for each row, before its edges
//   fetch(at, link)                       an edge's loads, apart so that they can be issued early
//   take(state, own, edge)
//   finish(state, own, row, count)

enum { SUM, MEAN, MAX, MIN, ADD, SUB, MUL, DOT, GATE_ADD, GATE_MUL, GAT, GATV2 };

#define FIELD(Type, name) Type name;
struct Operands {
  long long edges;
  OPERANDS(FIELD)
};

// An edge: its place in row order, the caller's number for it, and its far end.
struct Link {
  size_t position;
  unsigned id;
  int node;
};

constexpr real LOWEST = sizeof(real) == 4 ? -3.4028234663852886e38 : -1.7976931348623157e308;

// A softmax keeps its reference score until a new one exceeds it by this much, so it rarely rescales.
constexpr real HEADROOM = 8;

// So that a GPU moves a state 16 bytes at a time.
constexpr int STATE_ALIGNMENT = alignof(Cell) > 16 ? alignof(Cell) : 16;

template <int N>
struct Cells {
  Cell cell[N ? N : 1];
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

INLINE Cell inverse(Cell mass) { return mass == splat(0) ? splat(0) : splat(1) / mass; }

// The defaults of a pass.
template <class At>
struct Pass {
  static constexpr bool WALKS = true;        // visits the edges, rather than only the rows
  static constexpr bool REDUCES = true;      // has a state, and finishes rows
  static constexpr bool READS_ID = true;
  static constexpr bool HAS_TOTAL = false;   // sums `total` over the whole graph
  struct State {
    INLINE void clear() {}
    INLINE void merge(const State&) {}
  };

  const Operands& p;
  const At at;

  template <class S, class O> INLINE void open(S&, const O&, int) {}
  template <class S, class O> INLINE void finish(S&, const O&, int, int) const {}
};

// Passes are aggregates with one base or two.
template <class Op, class At>
INLINE Op make(const Operands& operands, At at) {
  return Op{Pass<At>{operands, at}};
}

// Dropout: a hash of seed, edge and head. Bits is an unsigned for each head.
template <class Word>
INLINE Word mix(Word x) {
  x = (x ^ (x >> 16)) * 0x7feb352du;
  x = (x ^ (x >> 15)) * 0x846ca68bu;
  return x ^ (x >> 16);
}

template <class Word>
struct Key {
  Word first, second;
  INLINE Word hash(Word low, Word high) const { return mix((mix(low ^ first) ^ high) + second) >> 8; }
};

INLINE Key<unsigned> key_of(const unsigned* seed, int head) {
  constexpr unsigned GOLDEN = 0x9e3779b9u;
  constexpr int RUN = HEADS / SEEDS;
  const unsigned first = mix(seed[head / RUN * 2] + GOLDEN);
  return {first, mix(seed[head / RUN * 2 + 1] ^ first) + unsigned(head % RUN) * GOLDEN};
}
