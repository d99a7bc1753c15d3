// Attention's gradients. With a the attention, m the dropout factor and delta[i] = g[i] . out[i] + offset[i],
// an edge's score has the gradient
//
//   dz = a * (m * g[i] . message + g_attention[e] - delta[i]).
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
  static constexpr bool WALKS = HAS_D_ATT || HAS_D_EDGE_X || HAS_D_EDGE_SCORE || (HAS_D_Q && !HAS_TILT);
  static constexpr bool HAS_TOTAL = HAS_D_ATT;
  static constexpr bool READS_ID = Base::READS_ID || HAS_G_ATTENTION;

  struct alignas(STATE_ALIGNMENT) State : Cells<KIND == GAT ? 1 : K::CELLS> {};
  struct Own {
    typename Base::Target target;
    Slice<V, T> g;
    Cell top, share, delta;
    int row;
  };
  struct Edge {
    typename Base::Source source;
    typename Base::Terms terms;
    Cell g_attention;
  };

  Cells<HAS_TOTAL ? K::CELLS : 0> total = {};  // the gradient of att
  static INLINE real* total_array(const Operands& p) { return p.d_att; }

  INLINE Own own(int row) const {
    const auto g = load<V>(at, true, p.g, row);
    Cell delta = load_head(at, HAS_OFFSET, p.offset, row);
    if (WANTS_SCORES) delta += dot<V>(g, load<V>(at, true, p.out, row));
    return {this->target(at, row), g, load_head<2>(at, true, p.stats, row), load_head<2>(at, true, p.stats + 1, row),
            delta, row};
  }

  template <class Where>
  INLINE Edge fetch(Where at, Link link, bool listed = true) const {
    return {this->source(at, link.node), this->terms(at, link, listed),
            load_head(at, HAS_G_ATTENTION, p.g_attention, link.id)};
  }

  INLINE void open(State& state, const Own& own, int row) {
    if (LOOPS) take(state, own, fetch(at, this->loop(row), false));
  }

  INLINE void take(State& state, const Own& own, const Edge& edge) {
    Cells<K::CELLS> d_edge_x = {};
    Cell dz = splat(0);
    if (!this->masked(edge.terms, own.row)) {
      const auto score = this->score(own.target, edge.source, edge.terms);
      const Cell a = exponential(score.z - own.top) * own.share, weight = this->dropped(a, edge.terms);
      const Cell rest = HAS_G_ATTENTION ? edge.g_attention - own.delta : -own.delta;
      dz = weight * dot<V>(own.g, this->message(edge.source, edge.terms)) + a * rest;
      if constexpr (KIND == GAT) {
        dz *= score.slope, state[0] += dz;
      } else if constexpr (KIND == GATV2) {
        each<K::CELLS>([&](int k) {
          const Cell du = spread<K>(dz, k) * this->slope(score.inner[k]);  // lacks the factor att
          state[k] += du, d_edge_x[k] = du * this->constants.att[k];
          if (HAS_TOTAL) total[k] += du * score.inner[k];
        });
      } else {
        add_scaled<K>(state, dz, score.inner);
        if constexpr (HAS_D_EDGE_X)
          add_scaled<K>(d_edge_x, dz * splat(p.factor), own.target.q), add_scaled<K>(d_edge_x, weight, own.g);
      }
    }
    if (edge.terms.node < 0) return;
    if (HAS_D_EDGE_X) store<K>(at, p.d_edge_x, edge.terms.id, d_edge_x);
    if (HAS_D_EDGE_SCORE) store_head(at, p.d_edge_score, edge.terms.id, dz);
  }

  INLINE void finish(State& state, const Own& own, int row, int) const {
    if (HAS_PACKED) store_packed(at, p.packed, row, {own.target.score, own.top, own.share, own.delta});
    if constexpr (HAS_D_Q && KIND == GAT)
      store_head(at, (real*)p.d_q, row, WALKS ? state[0] : dot<V>(own.g, load<V>(at, HAS_TILT, p.tilt, row)));
    else if constexpr (HAS_D_Q)
      store<K>(at, (T*)p.d_q, row, cells_of<K>([&](int k) {
        return state[k] * (KIND == GATV2 ? this->constants.att[k] : splat(p.factor));
      }));
  }
};

// GAT needs no dot product for each edge here: with l the slope,
//   d k[j] = v[j] . sum(a m l g[i]) + sum(a l (g_attention[e] - delta[i])).
template <class At>
struct Sources : Scoring<At> {
  using Base = Scoring<At>;
  using K = typename At::Keys;
  using V = typename At::Values;
  using Base::at;
  using Base::p;
  static constexpr bool READS_ID = Base::READS_ID || HAS_G_ATTENTION;

  struct alignas(STATE_ALIGNMENT) State {
    Cells<HAS_D_K ? K::CELLS : 0> d_k;
    Cells<HAS_D_V || KIND == GATV2 ? V::CELLS : 0> d_v;
    Cell rest;

    INLINE void clear() { d_k.clear(), d_v.clear(), rest = splat(0); }
    INLINE void merge(const State& other) {
      d_k.add(other.d_k), d_v.add(other.d_v);
      if (KIND == GAT) rest += other.rest;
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

  INLINE Own own(int row) const { return {this->source(at, row, KIND != GAT), row}; }

  template <class Where>
  INLINE Edge fetch(Where at, Link link, bool listed = true) const {
    return {this->target(at, link.node, false), load<V>(at, true, p.g, link.node), load_packed(at, p.packed, link.node),
            this->terms(at, link, listed), load_head(at, HAS_G_ATTENTION, p.g_attention, link.id)};
  }

  INLINE void open(State& state, const Own& own, int row) const {
    if (LOOPS) take(state, own, fetch(at, this->loop(row), false));
  }

  INLINE void take(State& state, const Own& own, const Edge& edge) const {
    if (this->masked(edge.terms, own.row)) return;
    const auto score = this->score({edge.target.q, edge.node.score}, own.source, edge.terms);
    const Cell a = exponential(score.z - edge.node.top) * edge.node.share, weight = this->dropped(a, edge.terms);
    const Cell rest = a * (HAS_G_ATTENTION ? edge.g_attention - edge.node.delta : -edge.node.delta);
    add_scaled<V>(state.d_v, weight, edge.g);
    if constexpr (HAS_D_K && KIND == GAT) {
      add_scaled<V>(state.d_k, weight * score.slope, edge.g), state.rest += rest * score.slope;
    } else if constexpr (HAS_D_K) {
      const Cell dz = weight * dot<V>(edge.g, this->message(own.source, edge.terms)) + rest;
      each<K::CELLS>([&](int k) {
        state.d_k[k] += spread<K>(dz, k) * (KIND == GATV2 ? this->slope(score.inner[k]) : edge.target.q[k]);
      });
    }
  }

  INLINE void finish(State& state, const Own&, int row, int) const {
    if constexpr (HAS_D_V) store<V>(at, p.d_v, row, state.d_v);
    if constexpr (HAS_D_K && KIND == GAT)
      store_head(at, (real*)p.d_k, row, dot<V>(state.d_k, load<V>(at, true, p.v, row)) + state.rest);
    else if constexpr (HAS_D_K)
      store<K>(at, (T*)p.d_k, row, cells_of<K>([&](int k) {
        return KIND == GATV2 ? state.d_k[k] * this->constants.att[k] + state.d_v[k] : state.d_k[k] * splat(p.factor);
      }));
  }
};
