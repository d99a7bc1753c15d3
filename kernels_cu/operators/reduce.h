// out[i] = reduce(message) + self_weight[i] * x[i]. See gnnops/_operators/reduce.py.
enum { SUM, MEAN, MAX, MIN };
enum { ADD, MUL };

constexpr bool INTEGERS = real(1) / 2 == 0;

// A minimum is found as the maximum of the mirrored messages. Negating would overflow at the lowest integer.
template <class C>
INLINE C mirrored(C x) {
  if constexpr (REDUCE != MIN) return x;
  else if constexpr (INTEGERS) return -1 - x;
  else return -x;
}

template <class At>
struct Reduce : Pass<At> {
  using S = typename At::Values;
  using Pass<At>::p;
  using Pass<At>::at;
  static constexpr int N = S::CELLS;
  static constexpr bool EXTREME = REDUCE == MAX || REDUCE == MIN;
  static constexpr bool READS_ID = HAS_EDGE_X || HAS_WINNER || HAS_ARG || (HAS_WEIGHT && !ORDERED);

  struct alignas(STATE_ALIGNMENT) State {
    Cells<N> value;              // the sum, or the maximum of the mirrored messages
    Index arg[HAS_ARG ? N : 1];  // the edge that gave the maximum

    INLINE void clear() {
      each<N>([&](int k) { value[k] = splat(!EXTREME ? 0 : INTEGERS ? LOWEST : -infinity()); });
      each<(HAS_ARG ? N : 1)>([&](int k) { arg[k] = splat_index(0x7fffffff); });
    }

    // NaN beats every number. Rows are in column order, so a tie needs the edge's id.
    INLINE void compete(int k, Cell candidate, Index id) {
      const Cell best = value[k];
      if constexpr (HAS_ARG) {
        const auto is_nan = candidate != candidate;
        const auto earlier = id < arg[k];
        const auto wins = (candidate > best) | ((candidate == best) & earlier) | (is_nan & ((best == best) | earlier));
        value[k] = wins ? candidate : best;
        arg[k] = wins ? id : arg[k];
      } else {
        const Cell larger = candidate > best ? candidate : best;
        value[k] = candidate != candidate ? candidate : larger;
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
    // Weights in row order are read one after another, so they go through this->at, which never prefetches.
    const Cell weight = ORDERED ? load_head(this->at, true, p.weight + link.position, 0)
                                : load_head(at, HAS_WEIGHT, p.weight, link.id);
    return {gather<S>(at, HAS_X, p.x, link.node),
            load<S>(at, HAS_EDGE_X, p.edge_x, link.id),
            load<S>(at, HAS_WINNER && WINNER_AT_SRC, p.winner, link.node),
            weight,
            link.id};
  }

  INLINE void take(State& state, const Slice<S, int>& own_winner, const Edge& edge) const {
    each<N>([&](int k) {
      Cell message = HAS_X ? edge.x[k] : edge.edge_x[k];
      if (HAS_X && HAS_EDGE_X) message = COMBINE == ADD ? message + edge.edge_x[k] : message * edge.edge_x[k];
      if (HAS_WEIGHT) message *= spread<S>(edge.weight, k);
      if (RELU) message = message < splat(0) ? splat(0) : message;
      if (HAS_WINNER) {
        const Index winner = WINNER_AT_SRC ? edge.winner[k] : own_winner[k];
        message = winner == splat_index(edge.id) ? message : splat(0);
      }
      if constexpr (EXTREME) state.compete(k, mirrored(message), splat_index(edge.id));
      else state.value[k] += message;
    });
  }

  INLINE void finish(State& state, const Slice<S, int>&, int row, int count) const {
    if (EXTREME) each<N>([&](int k) {
      const Cell best = state.value[k];
      if constexpr (INITIAL) {
        const auto initial_wins = best <= mirrored(splat(p.initial));  // false for NaN, and true in an empty row
        state.value[k] = initial_wins ? splat(p.initial) : mirrored(best);
        if (HAS_ARG) state.arg[k] = initial_wins ? splat_index(-1) : state.arg[k];
      } else {
        state.value[k] = count == 0 ? splat(0) : mirrored(best);
        if (HAS_ARG) state.arg[k] = count == 0 ? splat_index(-1) : state.arg[k];
      }
    });
    if (REDUCE == MEAN) each<N>([&](int k) { state.value[k] /= splat(count ? count : 1); });
    if (HAS_SELF_WEIGHT)
      add_scaled<S>(state.value, load_head(at, true, p.self_weight, row), gather<S>(at, true, p.x, row));
    store<S>(at, p.out, row, state.value);
    if constexpr (HAS_ARG) store<S>(at, p.arg, row, state.arg);
  }
};
