// The innermost loops on a CPU: taking the edges of one row, or of a task's share of it.

struct Rows {
  long long count;
  const int *header, *order, *indptr, *indices, *ids;  // `order` names the row at each place, if header[0] is set
};

// Each addition to a narrow sum waits for the one before, so a long row keeps two sums. The whole row's width
// decides this, not the tile's, so that cache blocking changes no bit.
constexpr bool TWO_SUMS = PLAIN && WIDEST <= 2 * LANES;
constexpr int UNROLLED = 4;    // edges in one turn of a plain sum's loop over a long row
constexpr int STEP_EDGES = 8;  // that go through one step of a pass IN_STEPS before the next step starts

template <class Op, class At>
struct Walk {
  using State = typename Op::State;
  static constexpr int LINES = least(divide_up(At::Values::SPAN * sizeof(T), 64), PREFETCH_LINES);
  // Edges between a prefetch and its use. Up to 128 cache lines of each array are on their way.
  static constexpr int AHEAD = least(32, 128 / LINES);
  // A long row is summed in pieces that each start from zero. That rounds far less than one long sum, which matters
  // where two sums cancel afterwards. In a shorter row, the extra loops' mispredicted exits would cost too much.
  // Attention's states are slower to merge.
  static constexpr int PIECE = Op::IN_STEPS ? 128 : 32, LONG_ROW = PLAIN ? 128 : 2 * PIECE;

  Op& op;
  const At at;
  const Rows& rows;
  const int task_end;
  const int ahead = least(AHEAD, rows.indptr[rows.count] - task_end);

  INLINE Link link(long long e) const { return {size_t(e), Op::READS_ID ? unsigned(rows.ids[e]) : 0, rows.indices[e]}; }

  INLINE auto fetch(long long e, bool prefetch = true) const {
    if (prefetch) op.fetch(at.ahead(), link(e + ahead));
    return op.fetch(at, link(e));
  }

  // Calls after_piece(the next edge) after each piece. A short row is one piece.
  template <class Own, class F>
  INLINE void take(State& state, const Own& own, long long e, long long end, F after_piece) const {
    const bool is_long = __builtin_expect(end - e >= LONG_ROW, 0);
    if constexpr (PLAIN) {
      if (!is_long) return take_each(state, own, e, end);
    }
    State earlier;
    if (is_long) earlier.clear();
    do {
      const long long stop = is_long ? least(end, e + PIECE) : end;
      if constexpr (PLAIN && At::Values::CELLS <= 4) e = take_unrolled(state, own, e, stop);
      take_each(state, own, e, stop);
      e = stop;
      after_piece(e);
      if (!is_long) return;
      earlier.merge(state);
      state.clear();
    } while (e < end);
    state.merge(earlier);
  }

  template <class Own>
  INLINE void take_each(State& state, const Own& own, long long e, long long end) const {
    if constexpr (Op::IN_STEPS) {
      for (; e < end; e += STEP_EDGES) take_in_steps(state, own, e, least(STEP_EDGES, end - e));
    } else {
      for (; e < end; ++e) op.take(state, own, fetch(e));
    }
  }

  // Returns the first edge that it has not taken.
  template <class Own>
  INLINE long long take_unrolled(State& state, const Own& own, long long e, long long end) const {
    State second;
    second.clear();
    for (; e + UNROLLED <= end; e += UNROLLED)
      each<UNROLLED>([&](int n) INLINED { op.take(TWO_SUMS && n % 2 ? second : state, own, fetch(e + n)); });
    if (TWO_SUMS) state.merge(second);
    return e;
  }

  // One edge's steps are a long chain of dependent instructions. In short loops, the processor overlaps many edges.
  // Prefetches go into the loop that first reads the rows: in a lighter one they would come too fast, and stall it.
  template <class Own>
  INLINE void take_in_steps(State& state, const Own& own, long long first, int count) const {
    typename Op::Factors factors[STEP_EDGES];
    for (int n = 0; n < count; ++n) factors[n] = op.rate(state, own, fetch(first + n, Op::RATES_ROWS));
    for (int n = 0; n < count; ++n) op.settle(state, own, fetch(first + n, false), factors[n]);
    for (int n = 0; n < count; ++n) op.add(state, own, fetch(first + n, !Op::RATES_ROWS), factors[n]);
  }
};
