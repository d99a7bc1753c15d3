// Weighted sums over edges in the order in which they are listed, for a graph too small to repay a sort.
// Each row's terms are added in that order by one thread, so results do not depend on the number of threads.

enum Scaling : long long { SUM, MEAN, GCN };

constexpr long long WORTH_THREADS = 1 << 17;  // features to add
constexpr int MOST_THREADS = 8;               // since every thread reads all the edges
constexpr int BATCH = 256;                    // edges
constexpr int PARTS_A_THREAD = 8;             // of sorted edges, which no other part reads
constexpr int AHEAD = 16;                     // edges between a prefetch and its use
constexpr int PREFETCH_LINES = WIDTH * sizeof(REAL) < 256 ? (WIDTH * sizeof(REAL) + 63) / 64 : 4;

// A wider vector than the processor's would live on the stack.
#if defined(__AVX512F__)
constexpr int REGISTER_BYTES = 64;
#elif defined(__AVX__)
constexpr int REGISTER_BYTES = 32;
#else
constexpr int REGISTER_BYTES = 16;
#endif

struct Edge {
  int ends[2];  // source and target
  REAL weight;
};

// gnnops/_backends/cpu/listed.py allocates this.
struct List {
  long long count;
  long long is_sorted;  // by target, as a sampler gives them
  Edge edges[];
};

// Copies the edges to `list`, and counts each target's. Under GCN a loop is left out, and its weight goes to `own`.
// Returns false if an index is out of range.
template <class Weight>
static bool copy_edges(const long long* src, const long long* dst, long long stride, long long count, long long num_src,
                       long long num_dst, bool is_gcn, Weight weight_of, List* list, REAL* own, int* degree) {
  long long kept = 0, previous = 0, descents = 0;
  for (long long e = 0; e < count; ++e) {
    const unsigned long long from = src[e * stride], into = dst[e * stride];
    if (from >= num_src || into >= num_dst) return false;
    if (is_gcn && from == into) {
      own[into] = weight_of(e);
      continue;
    }
    list->edges[kept++] = {{int(from), int(into)}, weight_of(e)};
    ++degree[into];
    descents += into < previous;
    previous = into;
  }
  list->count = kept;
  list->is_sorted = !descents;
  return true;
}

// Divides each weight by the roots of the degrees at its ends. Returns false if one is negative.
template <class Degree>
static bool normalise(List* list, const Degree* degree, long long rows, REAL* own, REAL* scale) {
  int negatives = 0;
#pragma omp simd reduction(| : negatives)
  for (long long row = 0; row < rows; ++row) {
    const REAL total = degree[row] + own[row];
    const int is_zero = total == 0;  // which gives 0, with no branch
    negatives |= total < 0;
    scale[row] = (1 - is_zero) / __builtin_sqrt(total + is_zero);
    own[row] = own[row] * scale[row] * scale[row];
  }
  for (Edge *edge = list->edges, *const end = edge + list->count; edge < end; ++edge)
    edge->weight = scale[edge->ends[0]] * edge->weight * scale[edge->ends[1]];
  return !negatives;
}

// Copies the edges to `list`, each with its weight, and gives each target's own row a weight in `own`.
// `weights` may be null. Under GCN, `own_weight` is that of a node's loop, unless the edges have one: the last counts.
// Returns the number of edges kept; or -1 if an index is out of range, GCN finds a negative degree, or memory ran out.
extern "C" long long list_edges(const long long* src, const long long* dst, long long stride, long long count,
                                long long num_src, long long num_dst, long long scaling, double own_weight,
                                const REAL* weights, List* list, REAL* own) {
  const Buffer<int> degree(num_dst);
  const Buffer<REAL> scale(num_dst);
  if (!degree.data || !scale.data) return -1;
#pragma omp simd
  for (long long row = 0; row < num_dst; ++row) degree[row] = 0, own[row] = own_weight;
  const auto copy = [&](auto weight_of) {
    return copy_edges(src, dst, stride, count, num_src, num_dst, scaling == GCN, weight_of, list, own, degree.data);
  };
  const auto given = [=](long long e) { return weights[e]; };
  const auto one = [](long long) { return REAL(1); };
  if (!(weights ? copy(given) : copy(one))) return -1;

  Edge *const first = list->edges, *const end = first + list->count;
  if (scaling == MEAN) {
#pragma omp simd
    for (long long row = 0; row < num_dst; ++row) scale[row] = 1 / REAL(degree[row]);
    for (Edge* edge = first; edge < end; ++edge) edge->weight *= scale[edge->ends[1]];
  } else if (scaling == GCN && weights) {
    const Buffer<double> total(num_dst);
    if (!total.data) return -1;
    __builtin_memset(total.data, 0, num_dst * sizeof(double));
    for (Edge* edge = first; edge < end; ++edge) total[edge->ends[1]] += edge->weight;
    if (!normalise(list, total.data, num_dst, own, scale.data)) return -1;
  } else if (scaling == GCN) {
    normalise(list, degree.data, num_dst, own, scale.data);
  }
  return list->count;
}

// The entries of a row from FIRST on: one vector, and the rest.
template <int FIRST = 0>
struct Row {
  static constexpr int LEFT = WIDTH - FIRST, MOST = REGISTER_BYTES / sizeof(REAL);
  static constexpr int LANES = LEFT >= MOST ? MOST : 1 << (31 - __builtin_clz(LEFT));
  typedef REAL Vector __attribute__((vector_size(LANES * sizeof(REAL)), aligned(sizeof(REAL)), may_alias));
  Vector head;
  Row<FIRST + LANES> rest;

  void load(const REAL* row) { head = *(const Vector*)(row + FIRST), rest.load(row); }
  void add(const REAL* row, REAL weight) { head += weight * *(const Vector*)(row + FIRST), rest.add(row, weight); }
  void store(REAL* row) const { *(Vector*)(row + FIRST) = head, rest.store(row); }
};

template <>
struct Row<WIDTH> {
  void load(const REAL*) {}
  void add(const REAL*, REAL) {}
  void store(REAL*) const {}
};

// The first of the edges, sorted by target, whose target is at least `row`.
static long long first_edge(const List& list, long long row) {
  long long low = 0, high = list.count;
  while (low < high) {
    const long long middle = (low + high) / 2;
    if (list.edges[middle].ends[1] < row) low = middle + 1;
    else high = middle;
  }
  return low;
}

// Fills the rows [low, high) from edges that are sorted by target.
static void sum_sorted(const List& list, const REAL* own, const REAL* x, REAL* out, long long low, long long high) {
  const Edge *edge = list.edges + first_edge(list, low), *const end = list.edges + list.count;
  for (long long row = low; row < high; ++row) {
    Row<> sum = {};
    if (own) sum.add(x + row * WIDTH, own[row]);
    for (; edge < end && edge->ends[1] == row; ++edge) {
      const REAL* const later = x + (long long)edge[edge + AHEAD < end ? AHEAD : 0].ends[0] * WIDTH;
#pragma GCC unroll 4
      for (int line = 0; line < PREFETCH_LINES; ++line) __builtin_prefetch((const char*)later + 64 * line);
      sum.add(x + (long long)edge->ends[0] * WIDTH, edge->weight);
    }
    sum.store(out + row * WIDTH);
  }
}

// Fills the rows [low, high) from edges in any order.
static void sum_unsorted(const List& list, const REAL* own, bool transposed, const REAL* x, REAL* out, long long low,
                         long long high) {
  const int far = transposed, near = !transposed;
  const Edge* const edges = list.edges;
  const long long count = list.count;
  for (long long row = low; row < high; ++row) {
    Row<> sum = {};
    if (own) sum.add(x + row * WIDTH, own[row]);
    sum.store(out + row * WIDTH);
  }
  for (long long first = 0; first < count; first += BATCH) {
    const Edge* mine[BATCH + 1];
    int found = 0;
    for (long long e = first; e < count && e < first + BATCH; ++e) {
      mine[found] = edges + e;  // overwritten unless the edge is this thread's, which avoids a branch
      found += (edges[e].ends[near] >= low) & (edges[e].ends[near] < high);
    }
    // Adjacent edges of one row are added in registers.
    for (int n = 0; n < found;) {
      const long long row = mine[n]->ends[near];
      Row<> sum;
      sum.load(out + row * WIDTH);
      for (; n < found && mine[n]->ends[near] == row; ++n)
        sum.add(x + (long long)mine[n]->ends[far] * WIDTH, mine[n]->weight);
      sum.store(out + row * WIDTH);
    }
  }
}

// out[i] = own[i] * x[i] + the sum of weight * x[j] over the edges j -> i, or i -> j if `transposed`. `own` may be null.
extern "C" void sum_edges(const List* list, const REAL* own, long long transposed, const REAL* x, REAL* out,
                          long long rows, long long requested) {
  const int available = (list->count + rows) * WIDTH < WORTH_THREADS ? 1 : available_threads(requested);
  const int threads = available < MOST_THREADS ? available : MOST_THREADS;
  const bool is_sorted = list->is_sorted && !transposed;
  const int parts = is_sorted ? PARTS_A_THREAD * threads : threads;
  parallel_for(parts, threads, [=](long long part) __attribute__((flatten)) {
    const long long low = rows * part / parts, high = rows * (part + 1) / parts;
    if (is_sorted) sum_sorted(*list, own, x, out, low, high);
    else sum_unsorted(*list, own, transposed, x, out, low, high);
  });
}
