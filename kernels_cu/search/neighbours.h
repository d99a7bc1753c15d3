// Each target's sources. A worker takes one target at a time, sorts its row, and leaves it wherever the *stash* has
// room. Once all rows are counted, `write_rows` copies them to their places. A row that does not fit is only counted,
// and the host repeats the search with enough room.
constexpr int TOGETHER = FIXED_DIMS ? 1 : TOGETHER_IN_MANY_DIMS;

INLINE int group_of_query(const Job& job, long long at) { return job.groups ? job.query_groups[at] : 0; }

// A lower bound on the edges of a group. It spares the count of a radius that spans thousands of cells.
INLINE double fewest_edges(const Job& job, const Lattice& lattice, Range group) {
  const double inner = greater(sqrt(job.bound) - lattice.reach, 0.0), targets = job.first_query ? 1 : group.size();
  if (lattice.axes == 2 && !job.first_query) return 3.14 * inner * inner / lattice.volume * targets;  // own images
  return lattice.axes == 3 ? 4.18 * inner * inner * inner / lattice.volume * group.size() * targets : 0;
}

// One task's part of the stash, and its sums.
struct Stash {
  long long next, end, total, longest;

  // Sorts a row into the stash. Returns the distance at which it was cut off, if it was.
  template <bool KEEPS>
  INLINE double keep(const Job& job, long long target, const Row<KEEPS>& row, bool by_source) {
    const long long count = lesser(row.count, job.most);
    total += count, longest = greater(longest, count);
    if (next + count > end) {
      const long long size = greater(count, job.stash_chunk);
      next = add_to(job.sums + STASHED, size), end = next + size;
    }
    job.counts[target] = count, job.starts[target] = next;
    KEY* const sorted = job.stash + next;
    next += count;
    if (end > job.stash_size || row.count > row.limit || !count) return job.bound;

    const bool selects = KEEPS && (row.count > count || job.by_distance);
    if (selects) Order<true>{row.spare}.select(row.found, row.count, count - 1);
    const double farthest = selects && count == job.most ? row.found.values[count - 1] : job.bound;
    const bool in_order = job.by_distance ? row.count <= SORTED_BY_SELECTING : by_source && !selects && !row.is_loose;
    if (in_order) for_lanes(count, [&](long long at) INLINED { sorted[at] = row.found.keys[at]; });
    else if (KEEPS && job.by_distance) Order<true>{row.spare}.sort(row.found, count, sorted);
    else Order<false>{row.spare}.sort(row.found, count, sorted);
    return farthest;
  }
};

template <bool KEEPS>
INLINE void list_task(const Job& job, long long task, double* scratch, long long limit) {
  const Tree tree(job);
  const long long room = limit + 2 * TILE, end = lesser((task + 1) * job.task, job.queries);
  const Entries spare = {scratch, scratch + room};
  Stash stash = {};
  Range group = {};
  double guess = job.bound;
  for (long long at = task * job.task, id = -1; at < end && stash.total < LIMIT;) {
    if (group_of_query(job, at) != id) {
      id = group_of_query(job, at), group = range_of(job, id);
      if (PERIODIC && job.most == LIMIT && fewest_edges(job, lattice_of(job, id), group) >= LIMIT) stash.total = LIMIT;
      continue;
    }
    Row<KEEPS> rows[TOGETHER];
    const double* points[TOGETHER];
    int count = 0;
    for (; count < TOGETHER && at + count < end && group_of_query(job, at + count) == id; ++count) {
      const long long later = job.query_order[lesser(at + 4, job.queries - 1)];
      prefetch(job.points + (job.first_query + later) * dims_of(job), FIXED_DIMS);
      prefetch(job.counts + later, 1), prefetch(job.starts + later, 1);
      points[count] = job.points + (job.first_query + job.query_order[at + count]) * dims_of(job);
      rows[count] = {spare + 2 * room * (1 + count), spare, job.most, limit, job.no_loops ? at + count : -1};
      rows[count].restart(job.bound);
    }
    for (int n = count; n < TOGETHER; ++n) points[n] = points[0];
    const bool is_cut = FIXED_DIMS && group.size() > UNCUT;
    if (!KEEPS || !is_cut) guess = job.bound;
    if (group.size() && FIXED_DIMS) search(job, tree, id, group, points[0], rows[0], guess);
    if (group.size() && !FIXED_DIMS) scan(tree, group, points, rows, count);
    for (int n = 0; n < count; ++n, ++at)
      guess = job.growth * stash.keep(job, job.query_order[at], rows[n], !PERIODIC && !is_cut);
  }
  add_to(job.sums + TOTAL, stash.total);
  raise_to(job.sums + LONGEST, stash.longest);
}

// The longest row decides how many workers fit in the scratch. In a CUDA graph only the device knows it.
template <bool KEEPS>
INLINE void list(const Job& job) {
  const long long longest = job.counted ? lesser(job.counted[LONGEST], job.longest) : job.longest;
  const long long limit = KEEPS ? 2 * longest + UNCUT : longest, share = 2 * (TOGETHER + 1) * (limit + 2 * TILE);
  const long long tasks = divide_up(job.queries, job.task * job.stride);
  for_tasks(tasks, lesser(job.workers, job.scratch_size / share), [&](long long task, long long worker) {
    if (current(job.status + FAILURE) || current(job.sums + TOTAL) >= LIMIT) return;
    list_task<KEEPS>(job, task * job.stride, job.scratch + worker * share, limit);
  });
}

STEP(list_all) { list<false>(job); }
STEP(list_nearest) { list<true>(job); }

// Also drops the spare edges. Inside a CUDA graph the host reads no failure, so one stops the device.
STEP(write_rows) {
  const long long total = job.sums[TOTAL];
  if (job.status[FAILURE] || total > job.capacity) return stop_device();
  const int bits = job.shift_bits, half = (1 << bits) / 2;
  const int* const wraps = job.wraps;
  const long long stride = 3 * job.status[ANY_WRAPPED];  // spares a random read for each edge
  for_tasks(divide_up(job.queries, job.task), job.workers, [&](long long task, long long) {
    for (long long row = task * job.task; row < lesser((task + 1) * job.task, job.queries); ++row) {
      const long long count = job.counts[row], first = job.ends[row] - count, later = lesser(row + 8, job.queries - 1);
      prefetch(job.stash + job.starts[later], job.counts[later]);
      const KEY* const keys = job.stash + job.starts[row];
      int *const sources = job.edges + first, *const targets = sources + job.capacity;
      int *const shifts = job.shifts + 3 * first, own[3] = {};
      for (int a = 0; PERIODIC && a < 3; ++a) own[a] = wraps[3 * (job.first_query + row) + a] - half;
      for_lanes(count, [&](long long at) INLINED {
        const KEY key = keys[at], source = PERIODIC ? key >> 3 * bits : key;
        sources[at] = source, targets[at] = row;
        UNROLLED for (int a = 0; PERIODIC && a < 3; ++a)
          shifts[3 * at + a] = int(key >> (2 - a) * bits & (2 * half - 1)) + own[a] - wraps[stride * source + a];
      });
    }
  });
  for_items(job, job.capacity - total, [&](long long spare) {
    job.edges[total + spare] = job.edges[job.capacity + total + spare] = -1;
    for (int a = 0; PERIODIC && a < 3; ++a) job.shifts[3 * (total + spare) + a] = 0;
  });
}
