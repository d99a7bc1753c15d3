// Softmax over each row's edges, feature by feature: Measure finds each row's reference score and mass (or its
// log-sum-exp), and Normalise divides. The reference starts finite, so that -inf never meets -inf.
template <class At>
struct Measure : Pass<At> {
  using S = typename At::Values;
  using Pass<At>::p;
  using Pass<At>::at;
  static constexpr int N = S::CELLS;

  struct alignas(STATE_ALIGNMENT) State {
    Cells<N> top, mass;

    INLINE void clear() { each<N>([&](int k) { top[k] = splat(LOWEST), mass[k] = splat(0); }); }
    INLINE void raise(int k, Cell to) { mass[k] *= exponential(top[k] - to), top[k] = to; }
    INLINE void merge(const State& other) {
      each<N>([&](int k) {
        raise(k, other.top[k] > top[k] ? other.top[k] : top[k]);
        mass[k] += other.mass[k] * exponential(other.top[k] - top[k]);
      });
    }
  };
  using Edge = Slice<S, T>;

  INLINE int own(int) const { return 0; }
  template <class Where>
  INLINE Edge fetch(Where at, Link link) const { return load<S>(at, true, p.scores, link.id); }

  INLINE void take(State& state, int, const Edge& scores) const {
    each<N>([&](int k) {
      const Cell z = scores[k];
      const auto higher = z - state.top[k] > splat(HEADROOM);
      if (any_of(higher)) state.raise(k, higher ? z : state.top[k]);
      state.mass[k] += exponential(z - state.top[k]);
    });
  }

  INLINE void finish(State& state, int, int row, int) const {
    if constexpr (HAS_TOP) store<S>(at, p.top, row, state.top), store<S>(at, p.mass, row, state.mass);
    else store<S>(at, p.out, row, cells_of<S>([&](int k) { return state.top[k] + logarithm(state.mass[k]); }));
  }
};

template <class At>
struct Normalise : Pass<At> {
  using S = typename At::Values;
  using Pass<At>::p;
  using Pass<At>::at;
  using typename Pass<At>::State;
  static constexpr bool REDUCES = false;

  struct Own {
    Slice<S, real> top, mass;
  };
  struct Edge {
    Slice<S, T> scores;
    unsigned id;
  };

  // Scattered maxima may be -inf, or still hold the NaN that they were cleared with.
  static INLINE Cell shifted(Cell z, Cell top) { return exponential(z - (top > splat(LOWEST) ? top : splat(LOWEST))); }

  INLINE Slice<S, real> top(int row) const { return load<S>(at, true, p.top, row); }
  INLINE Own own(int row) const { return {top(row), load<S>(at, true, p.mass, row)}; }
  template <class Where>
  INLINE Edge fetch(Where at, Link link) const { return {load<S>(at, true, p.scores, link.id), link.id}; }

  INLINE void take(State&, const Own& own, const Edge& edge) const {
    store<S>(at, p.out, edge.id,
             cells_of<S>([&](int k) { return shifted(edge.scores[k], own.top[k]) * inverse(own.mass[k]); }));
  }
};
