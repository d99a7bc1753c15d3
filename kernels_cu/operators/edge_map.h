// out[e] from src_x[src], dst_x[dst] and edge_x[e]. See EdgeMap in gnnops/_operators/reduce.py.
template <class At>
struct EdgeMap : Pass<At> {
  using S = typename At::Values;
  using Pass<At>::p;
  using Pass<At>::at;
  using typename Pass<At>::State;
  static constexpr bool REDUCES = false;

  struct Own {
    Slice<S, T> x;
    Slice<S, int> winner;
  };
  struct Edge {
    Slice<S, T> x, edge_x;
    Slice<S, int> winner;
    unsigned id;
  };

  INLINE Own own(int row) const {
    return {load<S>(at, HAS_DST_X, p.dst_x, row), load<S>(at, HAS_WINNER && !WINNER_AT_SRC, p.winner, row)};
  }

  template <class Where>
  INLINE Edge fetch(Where at, Link link) const {
    if (FORM == DOT) expect_store(at, (real*)p.out, link.id);
    return {load<S>(at, HAS_SRC_X, p.src_x, link.node), load<S>(at, HAS_EDGE_X, p.edge_x, link.id),
            load<S>(at, HAS_WINNER && WINNER_AT_SRC, p.winner, link.node), link.id};
  }

  INLINE void take(State&, const Own& own, const Edge& edge) const {
    // Losers are selected away, not multiplied by 0, so that an infinity among them stays out.
    const auto if_won = [&](int k, Cell v) -> Cell {
      if (!HAS_WINNER) return v;
      return (WINNER_AT_SRC ? edge.winner[k] : own.winner[k]) == splat_index(edge.id) ? v : splat(0);
    };
    if constexpr (FORM == DOT) {
      const auto a = cells_of<S>([&](int k) { return if_won(k, edge.x[k]); });
      const auto b = cells_of<S>([&](int k) { return if_won(k, own.x[k]); });
      store_head(at, (real*)p.out, edge.id, dot<S>(a, b));
    } else {
      store<S>(at, (T*)p.out, edge.id, cells_of<S>([&](int k) -> Cell {
        const Cell neutral = splat(FORM == MUL || FORM == GATE_MUL);
        const Cell a = HAS_SRC_X ? edge.x[k] : neutral, b = HAS_DST_X ? own.x[k] : neutral;
        const Cell c = HAS_EDGE_X ? edge.edge_x[k] : neutral;
        if (FORM == ADD) return a + b + c;
        if (FORM == SUB) return a - b;
        if (FORM == MUL) return if_won(k, a * b * c);
        return if_won(k, (FORM == GATE_ADD ? a + c : a * c) > splat(0) ? b : splat(0));
      }));
    }
  }
};
