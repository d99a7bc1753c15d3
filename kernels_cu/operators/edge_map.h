// out[e] from src_x[src], dst_x[dst] and edge_x[e]. See gnnops/_operators/reduce.py.
enum { ADD, SUB, MUL, DOT, GATE_ADD, GATE_MUL };

template <class At>
struct EdgeMap : Pass<At> {
  using S = typename At::Values;
  using Pass<At>::p;
  using Pass<At>::at;
  using typename Pass<At>::State;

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
    return {load<S>(at, HAS_DST_X, p.dst_x, row),
            load<S>(at, HAS_WINNER && !WINNER_AT_SRC, p.winner, row)};
  }

  template <class Where>
  INLINE Edge fetch(Where at, Link link) const {
    if (OPERATION == DOT) expect_store(at, (real*)p.out, link.id);
    return {load<S>(at, HAS_SRC_X, p.src_x, link.node),
            load<S>(at, HAS_EDGE_X, p.edge_x, link.id),
            load<S>(at, HAS_WINNER && WINNER_AT_SRC, p.winner, link.node),
            link.id};
  }

  INLINE void take(State&, const Own& own, const Edge& edge) const {
    // A loser is replaced by 0. Multiplying it by 0 would turn an infinity into NaN.
    const auto if_won = [&](int k, Cell value) -> Cell {
      if (!HAS_WINNER) return value;
      const Index winner = WINNER_AT_SRC ? edge.winner[k] : own.winner[k];
      return winner == splat_index(edge.id) ? value : splat(0);
    };
    if constexpr (OPERATION == DOT) {
      const auto source = cells_of<S>([&](int k) { return if_won(k, edge.x[k]); });
      const auto target = cells_of<S>([&](int k) { return if_won(k, own.x[k]); });
      store_head(at, (real*)p.out, edge.id, dot<S>(source, target));
    } else {
      const auto result = cells_of<S>([&](int k) -> Cell {
        const Cell neutral = splat(OPERATION == MUL || OPERATION == GATE_MUL);
        const Cell source = HAS_SRC_X ? edge.x[k] : neutral;
        const Cell target = HAS_DST_X ? own.x[k] : neutral;
        const Cell term = HAS_EDGE_X ? edge.edge_x[k] : neutral;
        if (OPERATION == ADD) return source + target + term;
        if (OPERATION == SUB) return source - target;
        if (OPERATION == MUL) return if_won(k, source * target * term);
        const Cell message = OPERATION == GATE_ADD ? source + term : source * term;
        return if_won(k, message > splat(0) ? target : splat(0));
      });
      store<S>(at, (T*)p.out, edge.id, result);
    }
  }
};
