// Attention's forward pass: one gather with a running softmax, and no array with a row for each edge.
template <class At>
struct Attend : Scoring<At> {
  using Base = Scoring<At>;
  using V = typename At::Values;
  using Base::at;
  using Base::p;
  static constexpr int N = V::CELLS;

  // The `_positive` sums cover only the edges with a positive score; they make GAT's tilt.
  struct alignas(STATE_ALIGNMENT) State {
    Cells<N> sum;
    Cells<HAS_TILT ? N : 0> sum_positive;
    Cell top, mass, mass_positive;

    INLINE void clear() { sum.clear(), sum_positive.clear(), top = splat(LOWEST), mass = mass_positive = splat(0); }
    INLINE void raise(Cell to) {
      const Cell shrink = exponential(top - to);
      top = to, mass *= shrink, scale<V>(sum, shrink), scale<V>(sum_positive, shrink);
      if (HAS_TILT) mass_positive *= shrink;
    }
    INLINE void merge(const State& other) {
      raise(other.top > top ? other.top : top);
      const Cell share = exponential(other.top - top);
      mass += share * other.mass, add_scaled<V>(sum, share, other.sum);
      if (HAS_TILT) mass_positive += share * other.mass_positive, add_scaled<V>(sum_positive, share, other.sum_positive);
    }
  };
  struct Own {
    typename Base::Target target;
    int row;
  };
  struct Edge {
    typename Base::Source source;
    typename Base::Terms terms;
  };

  INLINE Own own(int row) const { return {this->target(at, row), row}; }

  template <class Where>
  INLINE Edge fetch(Where at, Link link, bool listed = true) const {
    return {this->source(at, link.node), this->terms(at, link, listed)};
  }

  INLINE void open(State& state, const Own& own, int row) const {
    if (LOOPS) take(state, own, fetch(at, this->loop(row), false));
  }

  INLINE void take(State& state, const Own& own, const Edge& edge) const {
    if (this->masked(edge.terms, own.row)) return;
    const auto score = this->score(own.target, edge.source, edge.terms);
    const auto higher = score.z - state.top > splat(HEADROOM);
    if (any_of(higher)) state.raise(higher ? score.z : state.top);
    const Cell a = exponential(score.z - state.top), weight = this->dropped(a, edge.terms);
    const auto message = this->message(edge.source, edge.terms);
    state.mass += a, add_scaled<V>(state.sum, weight, message);
    if constexpr (HAS_TILT) {
      // With a slope of 1 the tilt is 0 whichever edges count.
      const auto positive = score.slope == splat(1);
      state.mass_positive += positive ? a : splat(0);
      add_scaled<V>(state.sum_positive, positive ? weight : splat(0), message);
    }
  }

  INLINE void finish(State& state, const Own&, int row, int) const {
    const Cell share = inverse(state.mass);
    scale<V>(state.sum, share), store<V>(at, p.out, row, state.sum);
    store_head<2>(at, p.stats, row, state.top), store_head<2>(at, p.stats + 1, row, share);
    if constexpr (HAS_TILT) {
      add_scaled<V>(state.sum_positive, -state.mass_positive, state.sum);
      scale<V>(state.sum_positive, share * splat(1 - p.factor)), store<V>(at, p.tilt, row, state.sum_positive);
    }
  }
};

// The attention itself, for those who ask: the scores once more, now that each row's mass is known.
template <class At>
struct Weigh : Scoring<At> {
  using Base = Scoring<At>;
  using Base::at;
  using Base::p;
  using typename Base::State;
  static constexpr bool REDUCES = false, READS_ID = true;

  struct Own {
    typename Base::Target target;
    Cell top, share;
    int row;
  };
  using Edge = typename Attend<At>::Edge;

  INLINE Own own(int row) const {
    return {this->target(at, row), load_head<2>(at, true, p.stats, row), load_head<2>(at, true, p.stats + 1, row), row};
  }

  template <class Where>
  INLINE Edge fetch(Where at, Link link, bool listed = true) const {
    expect_store(at, p.attention, link.id);
    return {this->source(at, link.node, false), this->terms(at, link, listed)};
  }

  INLINE void open(State& state, const Own& own, int row) const {
    if (LOOPS) take(state, own, fetch(at, this->loop(row), false));
  }

  INLINE void take(State&, const Own& own, const Edge& edge) const {
    const Cell a = exponential(this->score(own.target, edge.source, edge.terms).z - own.top) * own.share;
    store_head(at, p.attention, edge.terms.id, this->masked(edge.terms, own.row) ? splat(0) : a);
  }
};
