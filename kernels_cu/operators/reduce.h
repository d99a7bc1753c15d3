// out[i] = reduce(message) + self_weight[i] * x[i]. See Reduce in gnnops/_operators/reduce.py.
template <class At>
struct Reduce : Pass<At> {
  using S = typename At::Values;
  using Pass<At>::p;
  using Pass<At>::at;
  static constexpr int N = S::CELLS;
  static constexpr bool EXTREME = REDUCE == MAX || REDUCE == MIN;
  static constexpr bool READS_ID = HAS_EDGE_X || HAS_WINNER || HAS_ARG || (HAS_WEIGHT && !ORDERED);

  // A minimum is kept as the maximum of the negated messages.
  struct alignas(STATE_ALIGNMENT) State {
    Cells<N> value;
    Index arg[HAS_ARG ? N : 1];

    INLINE void clear() {
      each<N>([&](int k) { value[k] = splat(EXTREME ? -infinity() : 0); });
      each<(HAS_ARG ? N : 1)>([&](int k) { arg[k] = splat_index(0x7fffffff); });
    }
    // NaN beats every number. Rows are in column order, so ties need the edge's id.
    INLINE void compete(int k, Cell v, Index id) {
      const Cell best = value[k];
      if constexpr (HAS_ARG) {
        const auto earlier = id < arg[k];
        const auto wins = (v > best) | ((v == best) & earlier) | ((v != v) & ((best == best) | earlier));
        value[k] = wins ? v : best, arg[k] = wins ? id : arg[k];
      } else {
        const Cell larger = v > best ? v : best;
        value[k] = v != v ? v : larger;
      }
    }
    INLINE void merge(const State& other) {
      if constexpr (EXTREME) each<N>([&](int k) { compete(k, other.value[k], other.arg[HAS_ARG ? k : 0]); });
      else value.add(other.value);
    }
  };

  struct Edge {
    Slice<S, T> x, edge_x;
    Slice<S, int> winner;
    Cell weight;
    unsigned id;
  };

  INLINE Slice<S, int> own(int row) const { return load<S>(at, HAS_WINNER && !WINNER_AT_SRC, p.winner, row); }

  template <class Where>
  INLINE Edge fetch(Where at, Link link) const {
    // Weights in row order have one head, and stream in with no help.
    const Cell weight = ORDERED ? load_head(this->at, true, p.weight + link.position, 0)
                                : load_head(at, HAS_WEIGHT, p.weight, link.id);
    return {gather<S>(at, HAS_X, p.x, link.node), load<S>(at, HAS_EDGE_X, p.edge_x, link.id),
            load<S>(at, HAS_WINNER && WINNER_AT_SRC, p.winner, link.node), weight, link.id};
  }

  INLINE void take(State& state, const Slice<S, int>& winner, const Edge& edge) const {
    each<N>([&](int k) {
      Cell v = HAS_X ? edge.x[k] : edge.edge_x[k];
      if (HAS_X && HAS_EDGE_X) v = COMBINE == ADD ? v + edge.edge_x[k] : v * edge.edge_x[k];
      if (HAS_WEIGHT) v *= spread<S>(edge.weight, k);
      if (RELU) v = v < splat(0) ? splat(0) : v;
      if (HAS_WINNER) v = (WINNER_AT_SRC ? edge.winner[k] : winner[k]) == splat_index(edge.id) ? v : splat(0);
      if constexpr (EXTREME) state.compete(k, REDUCE == MIN ? -v : v, splat_index(edge.id));
      else state.value[k] += v;
    });
  }

  INLINE void finish(State& state, const Slice<S, int>&, int row, int count) const {
    if (EXTREME) each<N>([&](int k) {
      state.value[k] = count == 0 ? splat(0) : REDUCE == MIN ? -state.value[k] : state.value[k];
      if (HAS_ARG) state.arg[k] = count == 0 ? splat_index(-1) : state.arg[k];
    });
    if (REDUCE == MEAN) each<N>([&](int k) { state.value[k] /= splat(count ? count : 1); });
    if (HAS_SELF_WEIGHT)
      add_scaled<S>(state.value, load_head(at, true, p.self_weight, row), load<S>(at, true, p.x, row));
    store<S>(at, p.out, row, state.value);
    if constexpr (HAS_ARG) store<S>(at, p.arg, row, state.arg);
  }
};
