// Attention's gradients. With g the gradient of the result, weight the attention after dropout, and
// delta[i] = g[i] . out[i] + offset[i], an edge's score has the gradient
//
//   d_score = weight * g[i] . message + attention * (g_attention[e] - delta[i]).
//
// Targets sums what belongs to targets, writes what belongs to edges, and packs each row's numbers for Sources,
// which runs over the transposed graph. Both recompute the scores.
constexpr bool WANTS_SCORES = HAS_D_Q || HAS_D_K || HAS_D_ATT || HAS_D_EDGE_X || HAS_D_EDGE_SCORE;

template <class At>
struct Targets : Scoring<At> {
  using Base = Scoring<At>;
  using K = typename At::Keys;
  using V = typename At::Values;
  using Base::at;
  using Base::p;
  static constexpr bool READS_ID = Base::READS_ID || HAS_G_ATTENTION;
  static constexpr bool IN_STEPS = true;

  // The gradient of q, before the factor that `finish` applies.
  struct alignas(STATE_ALIGNMENT) State : Cells<KIND == GAT ? 1 : K::CELLS> {};
  struct Own {
    typename Base::Target target;
    Slice<V, T> g;
    Cell shift, normaliser, delta;
    int row;
  };
  struct Edge {
    typename Base::Source source;
    typename Base::Terms terms;
    Cell g_attention;
  };
  struct Factors { Cell weight, d_score; };

  Cells<HAS_D_ATT ? K::CELLS : 0> total = {};  // the gradient of att
  INLINE void store_total(real* array, unsigned row) const { store<K>(at, array, row, total); }

  INLINE Own own(int row) const {
    const auto g = gather<V>(at, true, p.g, row);
    Cell delta = load_head(at, HAS_OFFSET, p.offset, row);
    if (WANTS_SCORES) delta += dot<V>(g, load<V>(at, true, p.out, row));
    return {this->target(at, row),
            g,
            load_head<2>(at, true, p.stats, row),
            load_head<2>(at, true, p.stats + 1, row),
            delta,
            row};
  }

  template <class Where>
  INLINE Edge fetch(Where at, Link link, bool listed = true) const {
    return {this->source(at, link.node),
            this->terms(at, link, listed),
            load_head(at, HAS_G_ATTENTION, p.g_attention, link.id)};
  }

  INLINE void open(State& state, const Own& own, int row) {
    if (LOOPS) take(state, own, fetch(at, this->loop(row), false));
  }

  INLINE void take(State& state, const Own& own, const Edge& edge) {
    add_with(state, own, edge, [&] { return rate(state, own, edge); });
  }

  INLINE Factors rate(State&, const Own& own, const Edge& edge) const {
    if (this->masked(edge.terms, own.row)) return Factors{};
    const auto score = this->score(own.target, edge.source, edge.terms);
    const Cell attention = exponential(score.value - own.shift) * own.normaliser;
    const Cell weight = this->dropped(attention, edge.terms);
    const Cell centred = HAS_G_ATTENTION ? edge.g_attention - own.delta : -own.delta;
    const Cell d_score = weight * dot<V>(own.g, this->message(edge.source, edge.terms)) + attention * centred;
    return {weight, KIND == GAT ? d_score * score.slope : d_score};
  }

  INLINE void add(State& state, const Own& own, const Edge& edge, const Factors& factors) {
    add_with(state, own, edge, [&] { return factors; });
  }

  // The factors are asked for behind the mask, so that `take` branches on it only once.
  template <class F>
  INLINE void add_with(State& state, const Own& own, const Edge& edge, F get_factors) {
    Cells<K::CELLS> d_edge_x = {};
    Cell d_score = splat(0);
    if (!this->masked(edge.terms, own.row)) {
      const auto inner = cells_of<K>([&](int k) { return this->inner(own.target.q, edge.source, edge.terms, k); });
      const Factors factors = get_factors();
      d_score = factors.d_score;
      if constexpr (KIND == GAT) {
        state[0] += d_score;
      } else if constexpr (KIND == GATV2) {
        each<K::CELLS>([&](int k) {
          const Cell d_inner = spread<K>(d_score, k) * this->slope(inner[k]);  // without the factor att
          state[k] += d_inner;
          d_edge_x[k] = d_inner * this->constants.att[k];
          if (HAS_D_ATT) total[k] += d_inner * inner[k];
        });
      } else {
        add_scaled<K>(state, d_score, inner);
        if constexpr (HAS_D_EDGE_X) {
          add_scaled<K>(d_edge_x, d_score * splat(p.factor), own.target.q);
          add_scaled<K>(d_edge_x, factors.weight, own.g);
        }
      }
    }
    if (edge.terms.node < 0) return;  // an implicit loop has no row among the edges
    if (HAS_D_EDGE_X) store<K>(at, p.d_edge_x, edge.terms.id, d_edge_x);
    if (HAS_D_EDGE_SCORE) store_head(at, p.d_edge_score, edge.terms.id, d_score);
  }

  INLINE void finish(State& state, const Own& own, int row, int) const {
    if (HAS_PACKED) store_packed(at, p.packed, row, {own.target.score, own.shift, own.normaliser, own.delta});
    if constexpr (HAS_D_Q && KIND == GAT) {
      const Cell d_q = TARGETS_WALK ? state[0] : dot<V>(own.g, load<V>(at, HAS_JACOBIAN, p.jacobian, row));
      store_head(at, (real*)p.d_q, row, d_q);
    } else if constexpr (HAS_D_Q) {
      const auto d_q = cells_of<K>([&](int k) {
        return state[k] * (KIND == GATV2 ? this->constants.att[k] : splat(p.factor));
      });
      store<K>(at, (T*)p.d_q, row, d_q);
    }
  }
};

// GAT needs no dot product for each edge here, because v[j] is the same along a row:
//
//   d_k[j] = v[j] . sum(slope * weight * g[i]) + sum(slope * attention * (g_attention[e] - delta[i])).
template <class At>
struct Sources : Scoring<At> {
  using Base = Scoring<At>;
  using K = typename At::Keys;
  using V = typename At::Values;
  using Base::at;
  using Base::p;
  static constexpr bool READS_ID = Base::READS_ID || HAS_G_ATTENTION;
  static constexpr bool IN_STEPS = true;

  struct alignas(STATE_ALIGNMENT) State {
    Cells<HAS_D_K ? K::CELLS : 0> d_k;                   // for GAT, the first sum above
    Cells<HAS_D_V || KIND == GATV2 ? V::CELLS : 0> d_v;  // GATv2's message is k, so there it joins d_k
    Cell centred_sum;                                    // for GAT, the second sum above

    INLINE void clear() {
      d_k.clear();
      d_v.clear();
      centred_sum = splat(0);
    }

    INLINE void merge(const State& other) {
      d_k.add(other.d_k);
      d_v.add(other.d_v);
      if (KIND == GAT) centred_sum += other.centred_sum;
    }
  };
  struct Own {
    typename Base::Source source;
    int row;
  };
  struct Edge {
    typename Base::Target target;
    Slice<V, T> g;
    Packed node;
    typename Base::Terms terms;
    Cell g_attention;
  };
  struct Factors {
    Cell weight;
    Cell d_k;  // what the edge's term of d_k is scaled by: for GAT slope * weight, and otherwise d_score
  };

  INLINE Own own(int row) const { return {this->source(at, row, KIND != GAT), row}; }

  template <class Where>
  INLINE Edge fetch(Where at, Link link, bool listed = true) const {
    return {this->target(at, link.node, false),
            gather<V>(at, true, p.g, link.node),
            load_packed(at, p.packed, link.node),
            this->terms(at, link, listed),
            load_head(at, HAS_G_ATTENTION, p.g_attention, link.id)};
  }

  INLINE void open(State& state, const Own& own, int row) const {
    if (LOOPS) take(state, own, fetch(at, this->loop(row), false));
  }

  INLINE void take(State& state, const Own& own, const Edge& edge) const {
    if (!this->masked(edge.terms, own.row)) add(state, own, edge, rate(state, own, edge));
  }

  INLINE Factors rate(State& state, const Own& own, const Edge& edge) const {
    if (this->masked(edge.terms, own.row)) return Factors{};
    const auto score = this->score({edge.target.q, edge.node.score}, own.source, edge.terms);
    const Cell attention = exponential(score.value - edge.node.shift) * edge.node.normaliser;
    const Cell weight = this->dropped(attention, edge.terms);
    const Cell centred = attention * (HAS_G_ATTENTION ? edge.g_attention - edge.node.delta : -edge.node.delta);
    if constexpr (!HAS_D_K) {
      return {weight, splat(0)};
    } else if constexpr (KIND == GAT) {
      state.centred_sum += centred * score.slope;
      return {weight, weight * score.slope};
    } else {
      return {weight, weight * dot<V>(edge.g, this->message(own.source, edge.terms)) + centred};
    }
  }

  INLINE void add(State& state, const Own& own, const Edge& edge, const Factors& factors) const {
    if (this->masked(edge.terms, own.row)) return;
    add_scaled<V>(state.d_v, factors.weight, edge.g);
    if constexpr (HAS_D_K && KIND == GAT) {
      add_scaled<V>(state.d_k, factors.d_k, edge.g);
    } else if constexpr (HAS_D_K) {
      each<K::CELLS>([&](int k) {
        const Cell inner = this->inner(edge.target.q, own.source, edge.terms, k);
        state.d_k[k] += spread<K>(factors.d_k, k) * (KIND == GATV2 ? this->slope(inner) : edge.target.q[k]);
      });
    }
  }

  INLINE void finish(State& state, const Own&, int row, int) const {
    if constexpr (HAS_D_V) store<V>(at, p.d_v, row, state.d_v);
    if constexpr (HAS_D_K && KIND == GAT) {
      store_head(at, (real*)p.d_k, row, dot<V>(state.d_k, gather<V>(at, true, p.v, row)) + state.centred_sum);
    } else if constexpr (HAS_D_K) {
      const auto d_k = cells_of<K>([&](int k) {
        return KIND == GATV2 ? state.d_k[k] * this->constants.att[k] + state.d_v[k] : state.d_k[k] * splat(p.factor);
      });
      store<K>(at, (T*)p.d_k, row, d_k);
    }
  }
};
