// The traversal on a CPU. Rows are cut into tasks of equal cost, and a row longer than a task is cut too; its
// parts are merged afterwards, in order. Tasks depend on the graph alone, so results do not depend on threads.

// gnnops/_backends/cpu/launch.py packs this.
struct Launch {
  long long threads;
  T* staged;  // room for STAGED_BYTES of each source
  long long sources;
  const int *src, *dst;
  Rows rows[2];  // by target and by source
  Operands operands;
};

constexpr int ROW_COST = 4;        // a row costs about as much as this many edges
// The longer an edge takes, the fewer make a task.
constexpr int TASK_COST = most(128, least(2048, (1 << 23) / EDGE_WORK)), MOST_TASKS = 1024;
// An edge of a narrow sum takes about a nanosecond. Such tasks grow to this cost, while ENOUGH_TASKS remain.
constexpr int GROWN_COST = PLAIN ? least(16384, (1 << 20) / WIDEST) : 0, ENOUGH_TASKS = 32;
constexpr int RUNS_A_THREAD = 16;  // of adjacent tasks, which share their cuts and keep memory streams going
constexpr long long WORTH_THREADS = 20000;  // cells to visit

// A tile fills half of the registers: with whole heads where it can, or else with a part of one. Attention's may
// spill, which costs less than a second walk over the edges. So may WIDE_TILES (tuning.py).
constexpr int TILE_CELLS = least(WIDE_TILES ? 16 : DIVISIBLE ? REGISTERS / 2 : 8,
                                 STAGED_BYTES ? STAGED_BYTES / sizeof(T) / LANES : REGISTERS);
constexpr int PART = DIVISIBLE ? least(WIDEST, TILE_CELLS * LANES) : WIDEST;
constexpr int HEAD_LANES = PART == power_of_two(PART) ? PART : divide_up(PART, LANES) * LANES;
constexpr int TILE_HEADS =
    PART < WIDEST || ONE_HEAD_TILES ? 1 : least(least(HEADS, LANES), most(TILE_CELLS * LANES / HEAD_LANES, 1));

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

INLINE int threads_for(const Launch& launch, long long cells) {
  return least(available_threads(launch.threads), cells < WORTH_THREADS ? 1 : 1 << 20);
}

// Where a task starts or ends.
struct Cut {
  long long place;  // of a row, in the order in which rows run
  int edge;
};

struct Tasks {
  const Rows& rows;
  long long total = rows.indptr[rows.count] + ROW_COST * rows.count;
  long long usual = most(TASK_COST, least(GROWN_COST, total / ENOUGH_TASKS));
  long long cost = most(usual, divide_up(total, MOST_TASKS)), count = divide_up(total, cost);

  // At the start of a row, unless the row is longer than a task.
  Cut start(long long task) const {
    if (task >= count) return {rows.count, rows.indptr[rows.count]};
    long long low = 0;
    for (long long left = rows.count; left > 1; left -= left / 2) {
      const long long middle = low + left / 2;
      low = rows.indptr[middle] + ROW_COST * middle <= task * cost ? middle : low;
    }
    const int begin = rows.indptr[low], length = rows.indptr[low + 1] - begin;
    const long long skipped = length > cost ? least(task * cost - begin - ROW_COST * low, length - 1) : 0;
    return {low, int(begin + skipped)};
  }
};

template <template <class> class Step, class At>
struct Sweep {
  using Op = Step<At>;
  using State = typename Op::State;

  // What a task leaves for the merge: its share of a row that began before it, and of one that goes on after it.
  struct Leftovers {
    State first, last;
    Cut from, to;
    decltype(Op::total) total;
  };

  static INLINE int row_at(const Rows& rows, long long place) { return rows.header[0] ? rows.order[place] : place; }

  // Rows that start and end in one task, in their own order. For a plain sum, `run`'s other tests cost up to a tenth.
  static INLINE void run_whole_rows(Op& op, const Walk<Op, At>& walk, long long first, long long stop) {
    long long begin = walk.rows.indptr[first];
    for (long long row = first; row < stop; ++row) {
      const long long end = walk.rows.indptr[row + 1];
      const auto own = op.own(row);
      State state;
      state.clear();
      op.open(state, own, row);
      walk.take(state, own, begin, end, [](long long) {});
      op.finish(state, own, row, end - begin);
      begin = end;
    }
  }

  __attribute__((flatten, noinline)) static void run(const Launch& launch, const Rows rows, At at, Cut from, Cut to,
                                                     Leftovers& left) {
    const Operands operands = launch.operands;
    Op op = make<Op>(operands, at);
    const int* const order = rows.header[0] ? rows.order : nullptr;
    const Walk<Op, At> walk = {op, at, rows, to.edge};
    const long long stop = to.place + (to.edge > rows.indptr[to.place]);
    long long e = from.edge, next_subtotal = e + walk.PIECE;
    if constexpr (Op::SUMS_TOTAL) left.total.clear();
    // A total over the graph is summed in pieces too.
    const auto after_piece = [&](long long next_edge) INLINED {
      if constexpr (Op::SUMS_TOTAL) {
        if (next_edge < next_subtotal) return;
        left.total.add(op.total);
        op.total.clear();
        next_subtotal = next_edge + walk.PIECE;
      }
    };
    for (long long place = from.place; place < stop; ++place) {
      if constexpr (PLAIN) {
        // All the whole rows go at once, which leaves at most the start of a split row to this loop.
        if (!order && e == rows.indptr[place]) {
          run_whole_rows(op, walk, place, to.place);
          place = to.place;
          e = rows.indptr[place];
          if (place == stop) break;
        }
      }
      const int row = order ? order[place] : place;
      const int begin = rows.indptr[place], full_end = rows.indptr[place + 1];
      const bool opens = e == begin;         // the row starts in this task
      const bool closes = place < to.place;  // the row ends in this task
      const long long end = closes ? full_end : to.edge;
      const auto own = op.own(row);
      State state;
      state.clear();
      if constexpr (Op::WALKS) {
        if (opens) op.open(state, own, row);
        walk.take(state, own, e, end, after_piece);
      }
      e = end;
      if (__builtin_expect(opens && closes, 1)) op.finish(state, own, row, full_end - begin);
      else if (Op::MERGES) keep(opens ? left.last : left.first, state);
    }
    if constexpr (Op::SUMS_TOTAL) left.total.add(op.total);
  }

  // Copies by merging, cell by cell. After a plain assignment the compiler keeps `state` in memory, not in registers.
  static INLINE void keep(State& to, const State& state) {
    to.clear();
    to.merge(state);
  }

  __attribute__((flatten, noinline)) static void merge(const Launch& launch, const Rows& rows, At at, Leftovers* left,
                                                       long long tasks) {
    Op op = make<Op>(launch.operands, at);
    State state;
    state.clear();
    for (long long task = 0; Op::MERGES && task < tasks; ++task) {
      const Cut from = left[task].from, to = left[task].to;
      const bool continues = from.edge > rows.indptr[from.place];
      if (continues && (to.place > from.place || to.edge > from.edge)) state.merge(left[task].first);
      if (continues && to.place > from.place) {
        const int row = row_at(rows, from.place);
        op.finish(state, op.own(row), row, rows.indptr[from.place + 1] - rows.indptr[from.place]);
      }
      if (to.edge > rows.indptr[to.place] && !(continues && to.place == from.place)) state = left[task].last;
    }
    if constexpr (Op::SUMS_TOTAL) {
      for (long long gap = 1; gap < tasks; gap *= 2)  // in pairs, and then in pairs of those
        for (long long task = 0; task + gap < tasks; task += 2 * gap) left[task].total.add(left[task + gap].total);
      if (tasks) op.total.add(left[0].total);
      op.store_total(Op::total_array(launch.operands), 0);
    }
  }
};

// Cache blocking (tuning.py): copies one tile of the STAGED operand to where its rows are adjacent.
template <class At>
INLINE void stage(const Launch& launch, At at, int threads) {
#if STAGED_BYTES
  using S = typename At::Values;
  constexpr long long SIZE = 1024;
  parallel_for(divide_up(launch.sources, SIZE), threads, [&](long long task) {
    for (long long row = task * SIZE; row < least(launch.sources, (task + 1) * SIZE); ++row)
      __builtin_memcpy(launch.staged + row * (STAGED_BYTES / sizeof(T)), place<S>(at, launch.operands.STAGED, row),
                       S::SPAN * sizeof(T));
  });
#endif
}

// Calls body(first, end) for runs that cover [0, count). They get ever shorter, so that threads finish together.
template <class F>
INLINE void parallel_runs(long long count, int threads, const F& body) {
  const long long runs = least(count, RUNS_A_THREAD * threads);
  const auto start = [&](long long run) { return run + (count - runs) * run * (2 * runs - run) / (runs * runs); };
  parallel_for(runs, threads, [&](long long run) { body(start(run), start(run + 1)); });
}

// A task's tiles run one after another, so that a row's later tiles find its edges and its pages in cache.
template <template <class> class Step>
bool by_item(const Launch& launch, int transposed) {
  const Rows& rows = launch.rows[transposed];
  const Tasks tasks = {rows};
  return for_tiles([&](auto tile, int tiles) {
    using S = Sweep<Step, decltype(tile(0))>;
    constexpr int BATCH = STAGED_BYTES ? 1 : 16;  // tiles at a time, which bounds the leftovers
    const Buffer<typename S::Leftovers> left(tasks.count * least(tiles, BATCH));
    if (!left.data) return false;
    const int threads = threads_for(launch, tasks.total * tiles * (sizeof(typename S::State) / sizeof(Cell) + 1));
    const auto staged_tile = [&](int n) {
      auto at = tile(n);
      at.staged = launch.staged;
      return at;
    };
    for (int first = 0; first < tiles; first += BATCH) {
      const int batch = least(BATCH, tiles - first);
      stage(launch, tile(first), threads);
      parallel_runs(tasks.count * batch, threads, [&](long long index, long long end) {
        long long task = index / batch;
        Cut from = tasks.start(task);
        for (; index < end; ++task) {
          const Cut to = tasks.start(task + 1);
          for (int n = index - task * batch; n < batch && index < end; ++n, ++index) {
            auto& mine = left[n * tasks.count + task];
            mine.from = from;
            mine.to = to;
            S::run(launch, rows, staged_tile(first + n), from, to, mine);
          }
          from = to;
        }
      });
      for (int n = 0; n < batch; ++n)
        S::merge(launch, rows, staged_tile(first + n), &left[n * tasks.count], tasks.count);
    }
    return true;
  });
}

// In the caller's edge order, with no sorted edges: for passes that only read and write rows of edges.
template <template <class> class Step>
bool by_edge(const Launch& launch, int transposed) {
  constexpr long long FEATURES = 1LL * HEADS * WIDEST, TASK_EDGES = most(16, least(65536 / FEATURES, (1 << 21) / EDGE_WORK));
  const long long edges = launch.operands.num_edges;
  const int* const rows = transposed ? launch.src : launch.dst;
  const int* const columns = transposed ? launch.dst : launch.src;
  const int threads = threads_for(launch, edges * divide_up(most(2 * FEATURES, EDGE_WORK / 8), LANES));
  parallel_for(divide_up(edges, TASK_EDGES), threads, [&](long long task) __attribute__((flatten)) {
    const Operands operands = launch.operands;
    for_tiles([&](auto tile, int tiles) {
      using Op = Step<decltype(tile(0))>;
      for (long long e = task * TASK_EDGES; e < least(edges, (task + 1) * TASK_EDGES); ++e)
        for (int n = 0; n < tiles && rows[e] >= 0; ++n) {
          Op op = make<Op>(operands, tile(n));
          typename Op::State state;
          op.take(state, op.own(rows[e]), op.fetch(tile(n), Link{size_t(e), unsigned(e), columns[e]}));
        }
      return true;
    });
  });
  return true;
}

// COUNT adjacent entries of a [rows, heads] array, one to a lane. There are several only where HEADS is 1.
template <int COUNT>
struct Entries {
  long long index, row;
  int head;

  INLINE Bits low_row_bits() const {
    Bits lanes = {};
    each<LANES>([&](int lane) { lanes[lane] = lane; });
    return unsigned(row) + lanes;
  }
  INLINE Cell load(const T* array) const { return read_cell<COUNT>(array + index); }
  INLINE void store(T* array, Cell value) const { write_cell<COUNT>(array + index, value); }
  INLINE void store_flags(unsigned char* array, Index flags) const {
    write<unsigned char, COUNT>(array + index, __builtin_convertvector(-flags, Vector<unsigned char>));
  }
};

// For a pass without a graph.
template <template <class> class Step>
bool by_entry(const Launch& launch, int) {
  using At = Tile<1, 1, 1>;
  constexpr long long TASK_ENTRIES = 1 << 14;
  const long long entries = launch.operands.num_edges * HEADS;
  const int threads = threads_for(launch, entries / 2);
  parallel_for(divide_up(entries, TASK_ENTRIES), threads, [&](long long task) __attribute__((flatten)) {
    const Operands operands = launch.operands;
    const auto op = make<Step<At>>(operands, At{});
    const long long end = least(entries, (task + 1) * TASK_ENTRIES);
    long long index = task * TASK_ENTRIES;
    for (; HEADS == 1 && index + LANES <= end; index += LANES) op.take(Entries<LANES>{index, index, 0});
    for (; index < end; ++index) op.take(Entries<1>{index, index / HEADS, int(index % HEADS)});
  });
  return true;
}

// The library's one function. It returns 0 if memory ran out.
#define ENTRY(passes)                                \
  extern "C" int run(const void* bytes) {            \
    Launch launch;                                   \
    __builtin_memcpy(&launch, bytes, sizeof launch); \
    return passes;                                   \
  }
