// The three kinds of attention score, for every pass. See gnnops/_operators/attention.py.
//
// Backward recomputes each score and must get the very same bits: one unit in the last place of 1e9 is a factor
// of e^64. So products go through product() and dot(), which no compiler may fuse differently from pass to pass.
enum { GAT, GATV2, DOT };

template <class At>
struct Scoring : Pass<At> {
  using K = typename At::Keys;
  using V = typename At::Values;
  using Pass<At>::p;
  using Pass<At>::at;
  static constexpr bool READS_ID = HAS_EDGE_X || HAS_EDGE_SCORE || HAS_SEED;
  static constexpr bool RATES_ROWS = KIND != GAT;

  // GAT's q and k hold one score for each head, and the other kinds' hold features. Only one member is loaded.
  struct Target {
    Slice<K, T> q;
    Cell score;
  };
  struct Source {
    Slice<K, T> k;
    Slice<V, T> v;
    Cell score;
  };
  // What belongs to the edge itself.
  struct Terms {
    Slice<K, T> x;
    Cell score;
    unsigned id;
    int node;  // the far end, or -1 for an implicit loop
  };
  // What stays the same for the whole tile.
  struct Constants {
    Slice<K, real> att;
    Key<Bits> key;
  };
  struct Score {
    Cell value;
    Cell slope;  // GAT: the LeakyReLU's slope at this edge
  };

  const Constants constants = make_constants();

  INLINE Constants make_constants() const {
    Constants made = {load<K>(at, KIND == GATV2, p.att, 0), {}};
    if (HAS_SEED) {
      made.key.first = head_bits(at, [&](int head) { return key_of(p.seed, head).first; });
      made.key.second = head_bits(at, [&](int head) { return key_of(p.seed, head).second; });
    }
    return made;
  }

  template <class Where>
  INLINE Target target(Where at, int i, bool with_score = true) const {
    return {gather<K>(at, KIND != GAT, (const T*)p.q, i),
            load_head(at, KIND == GAT && with_score, (const real*)p.q, i)};
  }

  template <class Where>
  INLINE Source source(Where at, int j, bool with_values = true) const {
    return {gather<K>(at, KIND != GAT, (const T*)p.k, j),
            gather<V>(at, HAS_V && with_values, p.v, j),
            load_head(at, KIND == GAT, (const real*)p.k, j)};
  }

  // An implicit loop is not `listed` among the edges, and has no edge terms.
  template <class Where>
  INLINE Terms terms(Where at, Link link, bool listed) const {
    return {load<K>(at, HAS_EDGE_X && listed, p.edge_x, link.id),
            load_head(at, HAS_EDGE_SCORE && listed, p.edge_score, link.id),
            link.id,
            listed ? link.node : -1};
  }

  // Implicit loops are numbered after the edges, and replace the listed loops, which are masked.
  INLINE Link loop(int row) const { return {0, unsigned(p.num_edges + row), row}; }
  INLINE bool masked(const Terms& edge, int row) const { return LOOPS && edge.node == row; }

  INLINE Cell slope(Cell x) const { return x > splat(0) ? splat(1) : splat(p.factor); }

  // Both forms give the same bits. Backward needs the slope anyway, so there the first one is cheaper.
  INLINE Cell leaky_relu(Cell x) const {
    if (BACKWARD) return x * slope(x);
    return x > splat(0) ? x : x * splat(p.factor);
  }

  // GATv2: k + q + edge_x. Dot: k + edge_x.
  INLINE Cell inner(const Slice<K, T>& q, const Source& j, const Terms& edge, int k) const {
    const Cell ends = KIND == GATV2 ? j.k[k] + q[k] : j.k[k];
    return HAS_EDGE_X ? ends + edge.x[k] : ends;
  }

  INLINE Score score(const Target& i, const Source& j, const Terms& edge) const {
    Score score = {};
    if constexpr (KIND == GAT) {
      const Cell sum = HAS_EDGE_SCORE ? j.score + i.score + edge.score : j.score + i.score;
      score.slope = slope(sum);
      score.value = product(sum, score.slope);
    } else if constexpr (KIND == GATV2) {
      score.value = dot<K>(constants.att, cells_of<K>([&](int k) { return leaky_relu(inner(i.q, j, edge, k)); }));
    } else {
      const auto keys = cells_of<K>([&](int k) { return inner(i.q, j, edge, k); });
      score.value = product(dot<K>(i.q, keys), splat(p.factor));
      if (HAS_EDGE_SCORE) score.value += edge.score;
    }
    return score;
  }

  INLINE Cells<V::CELLS> message(const Source& j, const Terms& edge) const {
    return cells_of<V>([&](int k) -> Cell {
      if (KIND == GATV2) return j.k[k];
      return HAS_EDGE_X ? j.v[k] + edge.x[k] : j.v[k];
    });
  }

  // `value` times 0 or 1 / (1 - p).
  INLINE Cell dropped(Cell value, const Terms& edge) const {
    if (!HAS_SEED) return value;
    const Bits hash = constants.key.hash(splat_bits(edge.id), splat_bits(0));
    return value * (at_least(hash, p.threshold) ? splat(p.dropout_scale) : splat(0));
  }
};
