// Attention's forward pass: one gather with a running softmax, and no array with a row for each edge.
template <class At>
struct Attend : Scoring<At> {
  using Base = Scoring<At>;
  using V = typename At::Values;
  using Base::at;
  using Base::p;
  static constexpr int N = V::CELLS;
  static constexpr bool IN_STEPS = KIND != DOT;  // dot-product attention runs no faster in steps

  // With e = exp(score - shift), the row's result is numerator / denominator.
  struct alignas(STATE_ALIGNMENT) State {
    Cells<N> numerator;                              // the sum of e * message
    Cells<HAS_JACOBIAN ? N : 0> positive_numerator;  // the same over the edges with a positive score
    Cell shift;                                      // within HEADROOM of the largest score so far
    Cell denominator;                                // the sum of e
    Cell positive_denominator;                       // the same over the edges with a positive score

    INLINE void clear() {
      numerator.clear();
      positive_numerator.clear();
      shift = splat(LOWEST);
      denominator = splat(0);
      positive_denominator = splat(0);
    }

    INLINE void raise_shift(Cell to) {
      const Cell rescale = exponential(shift - to);
      shift = to;
      denominator *= rescale;
      scale<V>(numerator, rescale);
      scale<V>(positive_numerator, rescale);
      if (HAS_JACOBIAN) positive_denominator *= rescale;
    }

    INLINE void merge(const State& other) {
      raise_shift(other.shift > shift ? other.shift : shift);
      const Cell rescale = exponential(other.shift - shift);
      denominator += rescale * other.denominator;
      add_scaled<V>(numerator, rescale, other.numerator);
      if (HAS_JACOBIAN) {
        positive_denominator += rescale * other.positive_denominator;
        add_scaled<V>(positive_numerator, rescale, other.positive_numerator);
      }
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

  struct Factors {
    typename Base::Score score;
    Cell weight, positive_weight;  // e after dropout; and the same, or 0 unless the score is positive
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
    Factors factors = rate(state, own, edge);
    settle(state, own, edge, factors);
    add(state, own, edge, factors);
  }

  // The shift may still rise for a later edge, so the exponential waits for `settle`.
  INLINE Factors rate(State& state, const Own& own, const Edge& edge) const {
    if (this->masked(edge.terms, own.row)) return Factors{};
    const auto score = this->score(own.target, edge.source, edge.terms);
    const auto too_high = score.value - state.shift > splat(HEADROOM);
    if (any_of(too_high)) state.raise_shift(too_high ? score.value : state.shift);
    return Factors{score};
  }

  INLINE void settle(State& state, const Own& own, const Edge& edge, Factors& factors) const {
    if (this->masked(edge.terms, own.row)) return;
    const Cell e = exponential(factors.score.value - state.shift);
    factors.weight = this->dropped(e, edge.terms);
    state.denominator += e;
    if constexpr (HAS_JACOBIAN) {
      // A negative_slope of 1 makes every edge look positive, but then the Jacobian is 0 anyway.
      const auto positive = factors.score.slope == splat(1);
      state.positive_denominator += positive ? e : splat(0);
      factors.positive_weight = positive ? factors.weight : splat(0);
    }
  }

  INLINE void add(State& state, const Own& own, const Edge& edge, const Factors& factors) const {
    if (this->masked(edge.terms, own.row)) return;
    const auto message = this->message(edge.source, edge.terms);
    add_scaled<V>(state.numerator, factors.weight, message);
    if constexpr (HAS_JACOBIAN) add_scaled<V>(state.positive_numerator, factors.positive_weight, message);
  }

  INLINE void finish(State& state, const Own&, int row, int length) const {
    const Cell if_masked = splat(LOOPS || length ? p.masked_result : 0);
    const Cell normaliser = state.denominator == splat(0) ? if_masked : inverse(state.denominator);
    auto& out = state.numerator;
    scale<V>(out, normaliser);
    store<V>(at, p.out, row, out);
    store_head<2>(at, p.stats, row, state.shift);
    store_head<2>(at, p.stats + 1, row, normaliser);
    if constexpr (HAS_JACOBIAN) {
      // (1 - slope) * (positive_numerator - positive_denominator * out) / denominator
      auto& jacobian = state.positive_numerator;
      add_scaled<V>(jacobian, -state.positive_denominator, out);
      scale<V>(jacobian, normaliser * splat(1 - p.factor));
      store<V>(at, p.jacobian, row, jacobian);
    }
  }
};

// The attention weights, for callers who ask for them: the scores once more, now that each row's sum is known.
template <class At>
struct Weigh : Scoring<At> {
  using Base = Scoring<At>;
  using Base::at;
  using Base::p;
  using typename Base::State;
  static constexpr bool READS_ID = true;

  struct Own {
    typename Base::Target target;
    Cell shift, normaliser;
    int row;
  };
  using Edge = typename Attend<At>::Edge;

  INLINE Own own(int row) const {
    return {this->target(at, row),
            load_head<2>(at, true, p.stats, row),
            load_head<2>(at, true, p.stats + 1, row),
            row};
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
    const auto score = this->score(own.target, edge.source, edge.terms);
    const Cell attention = exponential(score.value - own.shift) * own.normaliser;
    store_head(at, p.attention, edge.terms.id, this->masked(edge.terms, own.row) ? splat(0) : attention);
  }
};
