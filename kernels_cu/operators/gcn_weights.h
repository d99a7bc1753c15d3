// GCN's constant weights in one launch. See gnnops/_operators/gcn_weights.py. There is one head, of width 1.

// 1 / sqrt(degree), or 0 for degree 0.
INLINE Cell inverse_root(Cell degree) { return degree == splat(0) ? splat(0) : splat(1) / math::sqrt(degree); }

// Each row's degree, with the weight of the loop that it is given if it has none.
template <class At>
struct SumDegrees : Pass<At> {
  using Pass<At>::p;
  using Pass<At>::at;
  static constexpr bool READS_ID = HAS_WEIGHT;

  struct alignas(STATE_ALIGNMENT) State {
    Cell degree;
    Cell loops;  // how many of the row's edges are loops

    INLINE void clear() {
      degree = splat(0);
      loops = splat(0);
    }

    INLINE void merge(const State& other) {
      degree += other.degree;
      loops += other.loops;
    }
  };
  struct Edge {
    Cell weight;
    int node;
  };

  INLINE int own(int row) const { return row; }

  template <class Where>
  INLINE Edge fetch(Where at, Link link) const {
    return {HAS_WEIGHT ? load_head(at, true, p.weight, link.id) : splat(1), link.node};
  }

  INLINE void take(State& state, int row, const Edge& edge) const {
    state.degree += edge.weight;
    state.loops += splat(edge.node == row);
  }

  INLINE void finish(State& state, int, int row, int) const {
    const Cell loop = state.loops == splat(0) ? splat(p.loop_weight) : splat(0);
    const Cell degree = state.degree + loop;
    const Cell scale = inverse_root(degree);
    store_head(at, p.degree, row, degree);
    store_head(at, p.scale, row, scale);
    if (HAS_SELF_WEIGHT) store_head(at, p.self_weight, row, scale * loop * scale);
  }
};

// Each weight times the scales of its two ends. Those of tiny degrees would overflow if they were multiplied first.
template <class At>
struct ScaleEdges : Pass<At> {
  using Pass<At>::p;
  using Pass<At>::at;
  using typename Pass<At>::State;

  struct Edge {
    Cell weight, scale;
    unsigned id;
  };

  INLINE Cell own(int row) const { return load_head(at, true, p.scale, row); }

  template <class Where>
  INLINE Edge fetch(Where at, Link link) const {
    const Cell weight = HAS_WEIGHT ? load_head(at, true, p.weight, link.id) : splat(1);
    return {weight, load_head(at, true, p.scale, link.node), link.id};
  }

  INLINE void take(State&, Cell scale, const Edge& edge) const {
    store_head(at, p.edge_weight, edge.id, edge.scale * edge.weight * scale);
  }
};
