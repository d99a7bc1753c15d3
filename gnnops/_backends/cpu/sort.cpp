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

// A stable sort by column. `pairs` has room for 2 * count.
VECTORISED static void sort_row(int* columns, int* ids, long long count, int column_bits, Pair* pairs) {
  Pair *from = pairs, *to = pairs + count;
  for (long long e = 0; e < count; ++e) from[e] = Pair(columns[e]) << 32 | unsigned(ids[e]);
  if (count <= SHORT_ROW) {
    // Each pair's rank, counted without a branch.
    for (int e = 0; e < count; ++e) {
      int rank = 0;
      for (int other = 0; other < count; ++other) rank += from[other] < from[e];
      to[rank] = from[e];
    }
    from = to;
  } else {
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

// Whether the edges are listed by `major`, and those with the same `major` by `minor`. Dropped edges make it false.
VECTORISED static bool ascending(const int* major, const int* minor, long long edges) {
  constexpr int BATCH = 1024;
  for (long long first = 1; first < edges; first += BATCH) {
    int descents = 0;
    const long long end = edges < first + BATCH ? edges : first + BATCH;
    for (long long e = first; e < end; ++e)
      descents |= (major[e] < major[e - 1]) | ((major[e] == major[e - 1]) & (minor[e] < minor[e - 1]));
    if (descents) return false;
  }
  return edges == 0 || major[0] >= 0;
}

// Fills `sorted` as gnnops/_graph/layout.py describes it. Dropped edges go last. Returns 0 if memory ran out.
extern "C" int sort(long long rows, long long columns, long long edges, const int* src, const int* dst, int* sorted,
                    const int* labels, long long requested) {
  int *order = sorted + 4, *indptr = order + rows, *indices = indptr + rows + 1, *ids = indices + edges;
  const Buffer<int> cursor(rows + 1), places(labels ? rows : 0);
  if (!cursor.data || !places.data) return 0;
  __builtin_memset(sorted, 0, (4 + rows) * sizeof(int));
  sorted[0] = labels != nullptr;
  if (labels && !schedule(labels, rows, rows > columns ? rows : columns, order, places.data)) return 0;
  const auto place_of = [&](long long e) -> long long { return dst[e] < 0 ? rows : labels ? places[dst[e]] : dst[e]; };

  // Edge lists often come sorted by one end. If that is the row there is nothing to move.
  if (!labels && ascending(dst, src, edges)) {
    __builtin_memset(indptr, 0, (rows + 1) * sizeof(int));
    for (long long e = 0; e < edges; ++e) {
      indptr[dst[e] + 1] = e + 1;
      ids[e] = e;
    }
    for (long long row = 0; row < rows; ++row) indptr[row + 1] = indptr[row + 1] ? indptr[row + 1] : indptr[row];
    __builtin_memcpy(indices, src, edges * sizeof(int));
    return 1;
  }

  __builtin_memset(cursor.data, 0, (rows + 1) * sizeof(int));
  for (long long e = 0; e < edges; ++e) ++cursor[place_of(e)];
  for (long long place = 0, sum = 0; place <= rows; ++place) {
    indptr[place] = sum;
    sum += cursor[place];
    cursor[place] = indptr[place];
  }

  // The first place whose edges start at or after a share of them all.
  const auto share = [&](long long part, long long parts) {
    long long low = 0, high = rows + 1;
    while (part < parts && low < high) {
      const long long middle = (low + high) / 2;
      if (indptr[middle] < edges * part / parts) low = middle + 1;
      else high = middle;
    }
    return high;
  };

  // Every thread reads all edges and moves those of its own rows, which keeps the sort stable.
  const int threads = edges < WORTH_THREADS ? 1 : available_threads(requested), movers = least(threads, 8);
  parallel_for(movers, threads, [&](long long mover) {
    const long long low = share(mover, movers), high = share(mover + 1, movers);
    const auto move = [&](int e) {
      const int to = cursor[place_of(e)]++;
      indices[to] = src[e];
      ids[to] = e;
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
  if (ascending(src, src, edges)) return 1;  // then each row is in column order already

  int column_bits = 1, failures = 0;
  while (columns > 1LL << column_bits) ++column_bits;
  const long long parts = threads == 1 ? 1 : 8 * threads;
  parallel_for(parts, threads, [&](long long part) {
    const long long low = share(part, parts), high = least(share(part + 1, parts), rows);
    long long longest = 0;
    for (long long place = low; place < high; ++place)
      longest = longest > indptr[place + 1] - indptr[place] ? longest : indptr[place + 1] - indptr[place];
    const Buffer<Pair> pairs(2 * longest);
    if (!pairs.data) return void(__atomic_add_fetch(&failures, 1, __ATOMIC_RELAXED));
    for (long long place = low; place < high; ++place) {
      const long long begin = indptr[place], end = indptr[place + 1];
      bool ordered = true;
      for (long long e = begin + 1; e < end; ++e) ordered &= indices[e - 1] <= indices[e];
      if (!ordered) sort_row(indices + begin, ids + begin, end - begin, column_bits, pairs.data);
    }
  });
  return !failures;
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
