// Sorting edges by (row, column, id) on a CPU, and the votes that find communities.
// One counting pass groups the edges by row; rows that are not yet in column order are then sorted in cache.
typedef unsigned long long Pair;  // column in the high half, id in the low

constexpr long long least(long long a, long long b) { return a < b ? a : b; }
// At -O2, g++ leaves loops of unknown length scalar.
#if defined(__clang__)
#define VECTORISED
#else
#define VECTORISED __attribute__((optimize("O3")))
#endif

constexpr int SHORT_ROW = 32;
constexpr long long WORTH_THREADS = 1 << 16;  // edges

// A stable sort by column of at most N edges, whose columns are below 2^26. Each edge's rank is counted without a
// branch, against all the row's keys at once.
template <int N>
VECTORISED static void sort_short_row(int* columns, int* ids, int count) {
  int keys[N], old_ids[N];
  for (int e = 0; e < N; ++e) {
    const int at = e < count ? e : 0;
    keys[e] = e < count ? columns[at] * SHORT_ROW + e : 0x7fffffff;
    old_ids[e] = ids[at];
  }
  int ranks[N] = {};
  for (int other = 0; other < count; ++other)
    for (int e = 0; e < N; ++e) ranks[e] += keys[other] < keys[e];
  for (int e = 0; e < count; ++e) {
    columns[ranks[e]] = keys[e] / SHORT_ROW;
    ids[ranks[e]] = old_ids[e];
  }
}

// A stable sort by column. `pairs` has room for 2 * count.
VECTORISED static void sort_row(int* columns, int* ids, long long count, int column_bits, Pair* pairs) {
  if (count <= SHORT_ROW && column_bits <= 26)
    return count <= 8    ? sort_short_row<8>(columns, ids, count)
           : count <= 16 ? sort_short_row<16>(columns, ids, count)
                         : sort_short_row<SHORT_ROW>(columns, ids, count);
  Pair *from = pairs, *to = pairs + count;
  for (long long e = 0; e < count; ++e) from[e] = Pair(columns[e]) << 32 | unsigned(ids[e]);
  const int passes = (column_bits + (count < 256 ? 5 : 8)) / (count < 256 ? 6 : 9);
  const int bits = (column_bits + passes - 1) / passes, digits = 1 << bits;
  for (int shift = 32; shift < 32 + column_bits; shift += bits) {
    int start[513];
    __builtin_memset(start, 0, (digits + 1) * sizeof(int));
    for (long long e = 0; e < count; ++e) ++start[(from[e] >> shift & (digits - 1)) + 1];
    for (int digit = 0; digit < digits; ++digit) start[digit + 1] += start[digit];
    for (long long e = 0; e < count; ++e) to[start[from[e] >> shift & (digits - 1)]++] = from[e];
    Pair* const filled = to;
    to = from;
    from = filled;
  }
  for (long long e = 0; e < count; ++e) {
    columns[e] = from[e] >> 32;
    ids[e] = unsigned(from[e]);
  }
}

// Puts the rows in the order of their labels: `order` names the row at each place, and `places` inverts it.
static bool schedule(const int* labels, long long rows, long long bound, int* order, int* places) {
  const Buffer<int> start(bound + 1);
  if (!start.data) return false;
  __builtin_memset(start.data, 0, (bound + 1) * sizeof(int));
  for (long long row = 0; row < rows; ++row) ++start[labels[row] + 1];
  for (long long label = 0; label < bound; ++label) start[label + 1] += start[label];
  for (long long row = 0; row < rows; ++row) {
    places[row] = start[labels[row]]++;
    order[places[row]] = row;
  }
  return true;
}

// Narrows one end to int32, and returns its largest index; or a negative number if an index is negative.
template <class I>
VECTORISED static long long narrow(const I* from, long long edges, int* to) {
  I highest = 0, signs = 0;
  for (long long e = 0; e < edges; ++e) {
    to[e] = from[e];
    highest = from[e] > highest ? from[e] : highest;
    signs |= from[e];
  }
  return signs < 0 ? -1 : highest;
}

// Without `src`, every edge leaves node 0.
extern "C" void pack(const void* src, const void* dst, long long edges, long long bytes, int* packed, long long* highest) {
  for (int end = 0; end < 2; ++end) {
    const void* from = end ? dst : src;
    int* to = packed + end * edges;
    if (!from) __builtin_memset(to, 0, edges * sizeof(int));
    else highest[end] = bytes == 8 ? narrow((const long long*)from, edges, to) : narrow((const int*)from, edges, to);
  }
}

// Whether `values` never decrease, and no edge was dropped.
VECTORISED static bool ascending(const int* values, long long edges) {
  constexpr int BATCH = 1024;
  for (long long first = 1; first < edges; first += BATCH) {
    int descents = 0;
    const long long end = edges < first + BATCH ? edges : first + BATCH;
    for (long long e = first; e < end; ++e) descents |= values[e] < values[e - 1];
    if (descents) return false;
  }
  return edges == 0 || values[0] >= 0;
}

struct Csr {
  long long rows, edges;
  int *indptr, *indices, *ids;

  // The first row whose edges start at or after a share of them all. Dropped edges count as one more row.
  long long share(long long part, long long parts) const {
    long long low = 0, high = rows + 1;
    while (part < parts && low < high) {
      const long long middle = (low + high) / 2;
      if (indptr[middle] < edges * part / parts) low = middle + 1;
      else high = middle;
    }
    return high;
  }
};

// For edges that are listed row by row already, as a sampler's are.
static void copy_rows(Csr to, const int* src, const int* dst) {
  __builtin_memset(to.indptr, 0, (to.rows + 1) * sizeof(int));
  for (long long e = 0; e < to.edges; ++e) {
    to.indptr[dst[e] + 1] = e + 1;
    to.ids[e] = e;
  }
  for (long long row = 0; row < to.rows; ++row)
    to.indptr[row + 1] = to.indptr[row + 1] ? to.indptr[row + 1] : to.indptr[row];
  __builtin_memcpy(to.indices, src, to.edges * sizeof(int));
}

// A stable counting sort by row. `places`, if given, has each row's position.
static bool group_rows(Csr to, const int* src, const int* dst, const int* places, int threads) {
  const long long rows = to.rows, edges = to.edges;
  const Buffer<int> cursor(rows + 1);
  if (!cursor.data) return false;
  const auto place_of = [&](long long e) -> long long { return dst[e] < 0 ? rows : places ? places[dst[e]] : dst[e]; };
  __builtin_memset(cursor.data, 0, (rows + 1) * sizeof(int));
  for (long long e = 0; e < edges; ++e) ++cursor[place_of(e)];
  for (long long place = 0, sum = 0; place <= rows; ++place) {
    to.indptr[place] = sum;
    sum += cursor[place];
    cursor[place] = to.indptr[place];
  }

  // Every thread reads all edges and moves those of its own rows, which keeps the sort stable.
  const int movers = least(threads, 8);
  parallel_for(movers, threads, [&](long long mover) {
    const long long low = to.share(mover, movers), high = to.share(mover + 1, movers);
    const auto move = [&](int e) {
      const int at = cursor[place_of(e)]++;
      to.indices[at] = src[e];
      to.ids[at] = e;
    };
    for (long long e = 0; movers == 1 && e < edges; ++e) move(e);
    constexpr int BATCH = 256;
    for (long long first = 0; movers > 1 && first < edges; first += BATCH) {
      int mine[BATCH + 1], count = 0;
      for (long long e = first; e < least(edges, first + BATCH); ++e) {
        mine[count] = e;  // overwritten unless the edge is this thread's, which avoids a branch
        count += Pair(place_of(e) - low) < Pair(high - low);
      }
      for (int n = 0; n < count; ++n) move(mine[n]);
    }
  });
  return true;
}

// Sorts by column each row that needs it.
static bool sort_rows(Csr csr, long long columns, int threads) {
  int column_bits = 1, failures = 0;
  while (columns > 1LL << column_bits) ++column_bits;
  const long long parts = threads == 1 ? 1 : 8 * threads;
  parallel_for(parts, threads, [&](long long part) {
    const long long low = csr.share(part, parts), high = least(csr.share(part + 1, parts), csr.rows);
    const int* const indptr = csr.indptr;
    long long longest = 0;
    for (long long place = low; place < high; ++place)
      longest = longest > indptr[place + 1] - indptr[place] ? longest : indptr[place + 1] - indptr[place];
    const Buffer<Pair> pairs(2 * longest);
    if (!pairs.data) return void(__atomic_add_fetch(&failures, 1, __ATOMIC_RELAXED));
    for (long long place = low; place < high; ++place) {
      const long long begin = indptr[place], count = indptr[place + 1] - begin;
      int* const row = csr.indices + begin;
      long long ordered = 1;
      while (ordered < count && row[ordered - 1] <= row[ordered]) ++ordered;
      if (ordered < count) sort_row(row, csr.ids + begin, count, column_bits, pairs.data);
    }
  });
  return !failures;
}

// Fills `sorted` as gnnops/_structure/layout.py describes it. Dropped edges go last. Returns 0 if memory ran out.
extern "C" int sort(long long rows, long long columns, long long edges, const int* src, const int* dst, int* sorted,
                    const int* labels, long long requested) {
  int *order = sorted + 4, *indptr = order + rows, *indices = indptr + rows + 1;
  const Csr csr = {rows, edges, indptr, indices, indices + edges};
  const Buffer<int> places(labels ? rows : 0);
  if (!places.data) return 0;
  __builtin_memset(sorted, 0, (4 + rows) * sizeof(int));
  sorted[0] = labels != nullptr;
  if (labels && !schedule(labels, rows, rows > columns ? rows : columns, order, places.data)) return 0;
  const int threads = edges < WORTH_THREADS ? 1 : available_threads(requested);
  if (!labels && ascending(dst, edges)) copy_rows(csr, src, dst);
  else if (!group_rows(csr, src, dst, labels ? places.data : nullptr, threads)) return 0;
  // Edges that were listed column by column have stayed so within each row.
  return ascending(src, edges) || sort_rows(csr, columns, threads);
}

// One round of label propagation; see vote.h.
extern "C" void vote(long long rows, long long columns, const int* indptr, const int* indices, const int* labels,
                     int* chosen, long long round, long long requested) {
  constexpr int SIZE = 1024;
  parallel_for((rows + SIZE - 1) / SIZE, available_threads(requested), [&](long long task) {
    for (long long row = task * SIZE; row < least(rows, (task + 1) * SIZE); ++row) {
      const int length = indptr[row + 1] - indptr[row], count = least(length, VOTERS);
      int sample[VOTERS];
      for (int n = 0; n < count; ++n) sample[n] = labels[indices[indptr[row] + voter(n, length, round)]];
      unsigned long long best = 0;
      for (int n = 0; n < count; ++n) {
        int votes = 0;
        for (int other = 0; other < count; ++other) votes += sample[other] == sample[n];
        best = standing(votes, sample[n], round) > best ? standing(votes, sample[n], round) : best;
      }
      chosen[row] = elected(best, row, columns);
    }
  });
}

extern "C" int thread_count(long long requested) { return available_threads(requested); }
