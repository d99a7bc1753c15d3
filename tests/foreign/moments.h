// The passes of moments.py. An edge's value is y = gain * weight[e] * mask[src] * x[src].

#if !BACKWARD
// m1 to m4: the sums of y, y^2, y^3 and y^4.
template <class At>
struct Moments : Pass<At> {
  using S = typename At::Values;
  using Pass<At>::p;
  using Pass<At>::at;

  struct alignas(STATE_ALIGNMENT) State {
    Cells<S::CELLS> sum[4];

    INLINE void clear() { each<4>([&](int n) { sum[n].clear(); }); }
    INLINE void merge(const State& other) { each<4>([&](int n) { sum[n].add(other.sum[n]); }); }
  };
  struct Edge {
    Slice<S, T> x;
    Cell weight, mask;
  };

  INLINE Slice<S, real> own(int) const { return load<S>(at, true, p.gain, 0); }

  template <class Where>
  INLINE Edge fetch(Where at, Link link) const {
    return {load<S>(at, true, p.x, link.node),
            load_head(at, true, p.weight, link.id),
            load_head(at, true, p.mask, link.node)};
  }

  INLINE void take(State& state, const Slice<S, real>& gain, const Edge& edge) const {
    each<S::CELLS>([&](int k) {
      const Cell y = gain[k] * spread<S>(edge.weight * edge.mask, k) * edge.x[k];
      Cell power = y;
      each<4>([&](int n) {
        state.sum[n][k] += power;
        power *= y;
      });
    });
  }

  INLINE void finish(State& state, const Slice<S, real>&, int row, int) const {
    store<S>(at, p.m1, row, state.sum[0]);
    store<S>(at, p.m2, row, state.sum[1]);
    store<S>(at, p.m3, row, state.sum[2]);
    store<S>(at, p.m4, row, state.sum[3]);
  }
};
#else
// Rows are sources here. With g1 to g4 the moments' gradients, y's is g1 + 2 y g2 + 3 y^2 g3 + 4 y^3 g4.
template <class At>
struct MomentsBackward : Pass<At> {
  using S = typename At::Values;
  using Pass<At>::p;
  using Pass<At>::at;

  struct alignas(STATE_ALIGNMENT) State : Cells<S::CELLS> {};  // the gradient of x
  struct Own {
    Slice<S, T> x;
    Slice<S, real> gain;
    Cell mask;
  };
  struct Edge {
    Slice<S, T> g1, g2, g3, g4;
    Cell weight;
  };

  Cells<S::CELLS> total = {};  // the gradient of gain
  INLINE void store_total(real* array, unsigned row) const { store<S>(at, array, row, total); }

  INLINE Own own(int row) const {
    return {load<S>(at, true, p.x, row), load<S>(at, true, p.gain, 0), load_head(at, true, p.mask, row)};
  }

  template <class Where>
  INLINE Edge fetch(Where at, Link link) const {
    return {load<S>(at, HAS_G1, p.g1, link.node),
            load<S>(at, HAS_G2, p.g2, link.node),
            load<S>(at, HAS_G3, p.g3, link.node),
            load<S>(at, HAS_G4, p.g4, link.node),
            load_head(at, true, p.weight, link.id)};
  }

  INLINE void take(State& state, const Own& own, const Edge& edge) {
    each<S::CELLS>([&](int k) {
      const Cell factor = spread<S>(edge.weight * own.mask, k);
      const Cell y = own.gain[k] * factor * own.x[k];
      const Cell d_y = edge.g1[k] + y * (2 * edge.g2[k] + y * (3 * edge.g3[k] + y * 4 * edge.g4[k]));
      state[k] += d_y * factor * own.gain[k];
      total[k] += d_y * factor * own.x[k];
    });
  }

  INLINE void finish(State& state, const Own&, int row, int) const { store<S>(at, p.d_x, row, state); }
};
#endif
