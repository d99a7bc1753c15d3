// The traversal on a CPU. Rows are cut into tasks of equal cost, and a row longer than a task is cut too; its
// parts are merged afterwards, in order. Tasks depend on the graph alone, so results do not depend on threads.

struct Rows {
  long long count;
  const int *header, *order, *indptr, *indices, *ids;  // `order` names the row at each place, if header[0] is set
};

struct Call {
  long long threads, sources;
  const int *src, *dst;
  Rows rows[2];  // by target and by source
  Operands operands;
};

constexpr int ROW_COST = 4;        // a row costs about as much as this many edges
constexpr int TASK_COST = 2048, MOST_TASKS = 1024;
constexpr int AHEAD = 16;          // edges between a prefetch and its use
constexpr long long WORTH_THREADS = 20000;  // cells to visit

// A tile fills half of the registers: with whole heads where it can, or else with a part of one. Attention's may
// spill, which costs less than a second walk over the edges.
constexpr int TILE_CELLS = least(DIVISIBLE ? REGISTERS / 2 : 8,
                                 STAGED_BYTES ? STAGED_BYTES / sizeof(T) / LANES : REGISTERS);
constexpr int PART = DIVISIBLE ? least(WIDEST, TILE_CELLS * LANES) : WIDEST;
constexpr int HEAD_LANES = PART == power_of_two(PART) ? PART : divide_up(PART, LANES) * LANES;
constexpr int TILE_HEADS = PART < WIDEST ? 1 : least(least(HEADS, LANES), most(TILE_CELLS * LANES / HEAD_LANES, 1));

// Calls visit(tile, count), where tile(n) makes the nth of `count` tiles of one type: the full ones, then the rest.
template <class F>
INLINE bool for_tiles(F visit) {
  if constexpr (PART < WIDEST) {
    constexpr int FULL = WIDEST / PART, REST = WIDEST % PART;
    bool ok = visit([](int n) { return Tile<1, PART, PART>{n / FULL, n % FULL * PART}; }, HEADS * FULL);
    if constexpr (REST > 0) ok &= visit([](int n) { return Tile<1, REST, REST>{n, FULL * PART}; }, HEADS);
    return ok;
  } else {
    constexpr int FULL = HEADS / TILE_HEADS, REST = HEADS % TILE_HEADS;
    bool ok = visit([](int n) { return Tile<TILE_HEADS, KEY_WIDTH, VALUE_WIDTH>{n * TILE_HEADS, 0}; }, FULL);
    if constexpr (REST > 0) ok &= visit([](int) { return Tile<REST, KEY_WIDTH, VALUE_WIDTH>{FULL * TILE_HEADS, 0}; }, 1);
    return ok;
  }
}

INLINE int threads_for(const Call& call, long long cells) {
  return least(available_threads(call.threads), cells < WORTH_THREADS ? 1 : 1 << 20);
}

struct Cut {
  long long place;
  int edge;
};

struct Tasks {
  const Rows& rows;
  long long total = rows.indptr[rows.count] + ROW_COST * rows.count;
  long long cost = most(TASK_COST, divide_up(total, MOST_TASKS)), count = divide_up(total, cost);

  Cut start(long long task) const {
    if (task >= count) return {rows.count, rows.indptr[rows.count]};
    long long low = 0, high = rows.count;
    while (high - low > 1) {
      const long long middle = (low + high) / 2;
      (rows.indptr[middle] + ROW_COST * middle <= task * cost ? low : high) = middle;
    }
    const int begin = rows.indptr[low], length = rows.indptr[low + 1] - begin;
    return {low, int(begin + (length > cost ? least(task * cost - begin - ROW_COST * low, length - 1) : 0))};
  }
};

template <template <class> class Step, class At>
struct Sweep {
  using Op = Step<At>;
  using State = typename Op::State;
  using Total = Cells<At::Keys::CELLS>;

  // What a task leaves for the merge: its share of a row that began before it, and of one that goes on after it.
  struct Leftovers {
    State first, last;
    Cut from, to;
    Total total;
  };

  static INLINE int row_at(const Rows& rows, long long place) { return rows.header[0] ? rows.order[place] : place; }

  __attribute__((flatten, noinline)) static void run(const Call& call, const Rows rows, At at, Cut from, Cut to,
                                                     Leftovers& left) {
    const Operands operands = call.operands;
    Op op = make<Op>(operands, at);
    const int* const order = rows.header[0] ? rows.order : nullptr;
    const int ahead = least(AHEAD, rows.indptr[rows.count] - to.edge);
    const auto link = [&](long long e) { return Link{size_t(e), Op::READS_ID ? unsigned(rows.ids[e]) : 0, rows.indices[e]}; };
    const long long stop = to.place + (to.edge > rows.indptr[to.place]);
    long long e = from.edge;
    for (long long place = from.place; place < stop; ++place) {
      const int row = order ? order[place] : place, begin = rows.indptr[place], full_end = rows.indptr[place + 1];
      const bool opens = e == begin, closes = place < to.place;
      const long long end = closes ? full_end : to.edge;
      const auto own = op.own(row);
      State state;
      state.clear();
      if constexpr (Op::WALKS) {
        if (opens) op.open(state, own, row);
        for (; e < end; ++e) {
          op.fetch(at.ahead(), link(e + ahead));
          op.take(state, own, op.fetch(at, link(e)));
        }
      }
      e = end;
      if (__builtin_expect(opens && closes, 1)) op.finish(state, own, row, full_end - begin);
      else if (Op::REDUCES) keep(opens ? left.last : left.first, state);
    }
    if constexpr (Op::HAS_TOTAL) left.total = op.total;
  }

  // Cell by cell, because a copy of the whole would pin the state to memory.
  static INLINE void keep(State& to, const State& state) {
    to.clear(), to.merge(state);
  }

  __attribute__((flatten, noinline)) static void merge(const Call& call, const Rows& rows, At at, Leftovers* left,
                                                       long long tasks) {
    Op op = make<Op>(call.operands, at);
    State state;
    state.clear();
    for (long long task = 0; Op::REDUCES && task < tasks; ++task) {
      const Cut from = left[task].from, to = left[task].to;
      const bool continues = from.edge > rows.indptr[from.place];
      if (continues && (to.place > from.place || to.edge > from.edge)) state.merge(left[task].first);
      if (continues && to.place > from.place) {
        const int row = row_at(rows, from.place);
        op.finish(state, op.own(row), row, rows.indptr[from.place + 1] - rows.indptr[from.place]);
      }
      if (to.edge > rows.indptr[to.place] && !(continues && to.place == from.place)) state = left[task].last;
    }
    if constexpr (Op::HAS_TOTAL) {
      for (long long task = 0; task < tasks; ++task) op.total.add(left[task].total);
      store<typename At::Keys>(at, Op::total_array(call.operands), 0, op.total);
    }
  }
};

// Cache blocking (tuning.py): copies one tile of x to where its rows are adjacent.
template <class At>
INLINE void stage(const Call& call, At at, int threads, T* to) {
#if STAGED_BYTES
  using S = typename At::Values;
  constexpr long long SIZE = 1024;
  parallel_for(divide_up(call.sources, SIZE), threads, [&](long long task) {
    for (long long row = task * SIZE; row < least(call.sources, (task + 1) * SIZE); ++row)
      __builtin_memcpy(to + row * (STAGED_BYTES / sizeof(T)), place<S>(at, call.operands.x, row), S::SPAN * sizeof(T));
  });
#endif
}

// Tiles are the outer loop, so that a tile's columns of the gathered array stay in cache.
template <template <class> class Step>
bool by_item(const Call& call, int direction) {
  const Rows& rows = call.rows[direction];
  const Tasks tasks = {rows};
  return for_tiles([&](auto tile, int tiles) {
    using S = Sweep<Step, decltype(tile(0))>;
    constexpr int BATCH = STAGED_BYTES ? 1 : 16;  // tiles at a time, which bounds the leftovers
    const Buffer<T> staged(call.sources * (STAGED_BYTES / sizeof(T)));
    const Buffer<typename S::Leftovers> left(tasks.count * least(tiles, BATCH));
    if (!left.data || !staged.data) return false;
    const int threads = threads_for(call, tasks.total * tiles * (sizeof(typename S::State) / sizeof(Cell) + 1));
    for (int first = 0; first < tiles; first += BATCH) {
      const int batch = least(BATCH, tiles - first);
      stage(call, tile(first), threads, staged.data);
      parallel_for(tasks.count * batch, threads, [&](long long index) {
        auto& mine = left[index];
        mine.from = tasks.start(index % tasks.count), mine.to = tasks.start(index % tasks.count + 1);
        auto at = tile(first + index / tasks.count);
        at.staged = staged.data;
        S::run(call, rows, at, mine.from, mine.to, mine);
      });
      for (int n = 0; n < batch; ++n) S::merge(call, rows, tile(first + n), &left[n * tasks.count], tasks.count);
    }
    return true;
  });
}

// In the caller's edge order, with no sorted form: for passes that only read and write rows of edges.
template <template <class> class Step>
bool by_edge(const Call& call, int) {
  const long long edges = call.operands.edges, size = most(16, 65536 / (1LL * HEADS * WIDEST));
  parallel_for(divide_up(edges, size), threads_for(call, edges * divide_up(1LL * HEADS * WIDEST, LANES) * 2),
               [&](long long task) __attribute__((flatten)) {
    const Operands operands = call.operands;
    for_tiles([&](auto tile, int tiles) {
      using Op = Step<decltype(tile(0))>;
      for (long long e = task * size; e < least(edges, (task + 1) * size); ++e)
        for (int n = 0; n < tiles && call.dst[e] >= 0; ++n) {
          Op op = make<Op>(operands, tile(n));
          typename Op::State state;
          op.take(state, op.own(call.dst[e]), op.fetch(tile(n), Link{size_t(e), unsigned(e), call.src[e]}));
        }
      return true;
    });
  });
  return true;
}

#ifdef HAS_MASK
// Dropout. With one head, a vector's lanes are consecutive rows.
inline bool by_entry(const Call& call) {
  constexpr long long SIZE = 1 << 14;
  const Operands& p = call.operands;
  const long long entries = p.edges * HEADS;
  parallel_for(divide_up(entries, SIZE), threads_for(call, entries / 2), [&](long long task) __attribute__((flatten)) {
    const Key<unsigned> first = key_of(p.seed, 0);
    const Key<Bits> key = {splat_bits(first.first), splat_bits(first.second)};
    Bits lanes = {};
    each<LANES>([&](int lane) { lanes[lane] = lane; });
    const long long end = least(entries, (task + 1) * SIZE);
    long long at = task * SIZE;
    for (; HEADS == 1 && at + LANES <= end; at += LANES) {
      const Index keep = at_least(key.hash(unsigned(at) + lanes, splat_bits(at >> 32)), p.threshold);
      write_cell<LANES>(p.out + at, keep ? read_cell<LANES>(p.x + at) * p.boost : splat(0));
      if (HAS_MASK) write<unsigned char, LANES>(p.mask + at, __builtin_convertvector(-keep, Vector<unsigned char>));
    }
    for (; at < end; ++at) {
      const bool keep = kept(p, at);
      write_cell<1>(p.out + at, keep ? read_cell<1>(p.x + at) * p.boost : splat(0));
      if (HAS_MASK) p.mask[at] = keep;
    }
  });
  return true;
}
#endif

// Returns 0 if memory ran out.
#define ENTRY(passes)                       \
  extern "C" int run(const void* bytes) {   \
    Call call;                              \
    __builtin_memcpy(&call, bytes, sizeof call); \
    return passes;                          \
  }
