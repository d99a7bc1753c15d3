// Softmax over each row's edges, feature by feature: exp(score - shift) / denominator.
//
// Measure finds each row's shift and denominator, or its log-sum-exp. Normalise then divides.
template <class At>
struct Measure : Pass<At> {
  using S = typename At::Values;
  using Pass<At>::p;
  using Pass<At>::at;
  static constexpr int N = S::CELLS;

  struct alignas(STATE_ALIGNMENT) State {
    Cells<N> shift;        // within HEADROOM of the largest score so far
    Cells<N> denominator;  // the sum of exp(score - shift)

    // The shift starts finite, because a score of -inf minus a shift of -inf would be NaN.
    INLINE void clear() {
      each<N>([&](int k) {
        shift[k] = splat(LOWEST);
        denominator[k] = splat(0);
      });
    }

    INLINE void raise_shift(int k, Cell to) {
      denominator[k] *= exponential(shift[k] - to);
      shift[k] = to;
    }

    INLINE void merge(const State& other) {
      each<N>([&](int k) {
        raise_shift(k, other.shift[k] > shift[k] ? other.shift[k] : shift[k]);
        denominator[k] += other.denominator[k] * exponential(other.shift[k] - shift[k]);
      });
    }
  };
  using Edge = Slice<S, T>;

  INLINE int own(int) const { return 0; }
  template <class Where>
  INLINE Edge fetch(Where at, Link link) const { return load<S>(at, true, p.scores, link.id); }

  INLINE void take(State& state, int, const Edge& scores) const {
    each<N>([&](int k) {
      const Cell score = scores[k];
      const auto too_high = score - state.shift[k] > splat(HEADROOM);
      if (any_of(too_high)) state.raise_shift(k, too_high ? score : state.shift[k]);
      state.denominator[k] += exponential(score - state.shift[k]);
    });
  }

  INLINE void finish(State& state, int, int row, int) const {
    if constexpr (HAS_SHIFT) {
      store<S>(at, p.shift, row, state.shift);
      store<S>(at, p.denominator, row, state.denominator);
    } else {
      store<S>(at, p.out, row, cells_of<S>([&](int k) { return state.shift[k] + logarithm(state.denominator[k]); }));
    }
  }
};

// exp(score - shift). A scattered shift may be -inf, or still the NaN that it was filled with.
INLINE Cell shifted_exponential(Cell score, Cell shift) {
  return exponential(score - (shift > splat(LOWEST) ? shift : splat(LOWEST)));
}

template <class At>
struct Normalise : Pass<At> {
  using S = typename At::Values;
  using Pass<At>::p;
  using Pass<At>::at;
  using typename Pass<At>::State;

  struct Own {
    Slice<S, real> shift, denominator;
  };
  struct Edge {
    Slice<S, T> scores;
    unsigned id;
  };

  INLINE Own own(int row) const { return {load<S>(at, true, p.shift, row), load<S>(at, true, p.denominator, row)}; }
  template <class Where>
  INLINE Edge fetch(Where at, Link link) const { return {load<S>(at, true, p.scores, link.id), link.id}; }

  INLINE void take(State&, const Own& own, const Edge& edge) const {
    const auto weights = cells_of<S>([&](int k) {
      return shifted_exponential(edge.scores[k], own.shift[k]) * inverse(own.denominator[k]);
    });
    store<S>(at, p.out, edge.id, weights);
  }
};

#ifdef ATOMICS
// On unsorted edges, these two passes replace Measure.
template <class At>
struct ScatterShift : Measure<At> {
  using S = typename At::Values;
  using State = typename Pass<At>::State;

  INLINE int own(int row) const { return row; }
  INLINE void take(State&, int row, const Slice<S, T>& scores) const {
    max_atomically<S>(this->at, this->p.shift, row, scores);
  }
};

template <class At>
struct ScatterDenominator : ScatterShift<At> {
  using S = typename At::Values;
  using State = typename Pass<At>::State;

  INLINE void take(State&, int row, const Slice<S, T>& scores) const {
    const auto shift = load<S>(this->at, true, (const real*)this->p.shift, row);
    const auto terms = cells_of<S>([&](int k) { return shifted_exponential(scores[k], shift[k]); });
    add_atomically<S>(this->at, this->p.denominator, row, terms);
  }
};
#endif
