// The points' cells, and the walk through them.
//
// `order` lists the points by group. Within a group it is then cut in two at every multiple of a power of two, down
// to TILE, each time along the piece's widest axis. So a cell is a *tile* of TILE adjacent places, however the points
// cluster. Level 0 of the tree holds the tiles' points. A tile of level n + 1 holds the boxes around TILE tiles of
// level n. A tile is rows of TILE numbers: the (lowest) index, the (lowest) coordinates, and for boxes the highest.
// Groups share tiles where they meet, and a walk masks the lanes of other groups. A group of up to UNCUT points
// stays in the caller's order.
constexpr int LEVELS = 31 / TILE_BITS + 1;

// Places in `order`.
struct Range {
  long long begin, end;
  INLINE long long size() const { return end - begin; }

  // The lanes of a tile that cover any of these places.
  INLINE Mask lanes(int level, long long tile) const {
    const int shift = TILE_BITS * (level + 1);
    if (begin >> shift < tile && tile < (end - 1) >> shift) return first_lanes(TILE);
    const long long first = (begin >> TILE_BITS * level) - tile * TILE;
    const long long last = ((end - 1) >> TILE_BITS * level) - tile * TILE;
    return first_lanes(lesser<long long>(last + 1, TILE)) & ~first_lanes(greater(first, 0LL));
  }

  // The lowest level at which one tile covers them all.
  INLINE int top() const {
    int level = 0;
    for (long long differing = begin ^ (end - 1); differing >>= TILE_BITS;) ++level;
    return level;
  }
};

INLINE Range range_of(const Job& job, int group) {
  if (!job.groups) return {0, job.sources};
  const auto count_below = [&](long long bound) {
    long long low = 0;
    for (long long high = job.sources; low < high;) {
      const long long middle = (low + high) / 2;
      if (job.groups[middle] < bound) low = middle + 1;
      else high = middle;
    }
    return low;
  };
  return {count_below(group), count_below(group + 1LL)};
}

// The places of one group in the aligned block of `span` around `place`; none if the group stays uncut.
INLINE Range piece_at(const Job& job, long long place, long long span) {
  const Range group = range_of(job, job.groups ? job.groups[place] : 0);
  const long long block = place & -span;
  if (group.size() <= UNCUT) return {place, place};
  return {greater(group.begin, block), lesser(group.end, block + span)};
}

INLINE double coordinate(const Job& job, long long place, long long axis) {
  return job.points[job.order[place] * dims_of(job) + axis];
}

// Judged from a sample.
INLINE int widest_axis(const Job& job, Range piece) {
  int widest = 0;
  double most = 0;
  for (int axis = 0; axis < dims_of(job); ++axis) {
    double low = HUGE_DISTANCE, high = -HUGE_DISTANCE;
    UNROLLED for (int sample = 0; sample < 16; ++sample) {
      const double x = coordinate(job, piece.begin + (piece.size() * sample >> 4), axis);
      low = lesser(low, x), high = greater(high, x);
    }
    if (high - low > most) most = high - low, widest = axis;
  }
  return widest;
}

// Makes the cuts that halve blocks of `span`, and the further ones down to blocks of `last_span`.
STEP(cut_pieces) {
  if (job.status[FAILURE]) return;
  const long long room = lesser(job.span, job.sources) + TILE;
  for_tasks(divide_up(job.sources, job.span), job.workers, [&](long long block, long long worker) {
    double* const own = job.scratch + 4 * room * worker;
    const Entries entries = {own, own + room}, spare = {own + 2 * room, own + 3 * room};
    const long long end = lesser((block + 1) * job.span, job.sources);
    for (long long span = job.span; span > job.last_span; span /= 2) {
      for (long long cut = block * job.span + span / 2; cut < end; cut += span) {
        const Range piece = piece_at(job, cut, span);
        if (piece.begin == cut) continue;
        const int axis = widest_axis(job, piece);
        for_lanes(piece.size(), [&](long long at) {
          entries.values[at] = coordinate(job, piece.begin + at, axis);
          entries.keys[at] = job.order[piece.begin + at];
        });
        Order<true>{spare}.select(entries, piece.size(), cut - piece.begin);
        for_lanes(piece.size(), [&](long long at) { job.order[piece.begin + at] = entries.keys[at]; });
      }
    }
  });
}

#if defined(__CUDACC__)
// A long piece is too much for one warp, so the graph's radix sort orders it by these keys: piece, and coordinate.
STEP(key_pieces) {
  for_items(job, job.sources, [&](long long place) {
    const Range piece = job.status[FAILURE] ? Range{place, place} : piece_at(job, place, job.span);
    const int axis = piece.size() ? widest_axis(job, piece) : 0;
    const float offset = piece.size() ? coordinate(job, place, axis) - coordinate(job, piece.begin, axis) : 0;
    const int bits = __float_as_int(offset);
    job.edges[place] = unsigned(bits < 0 ? ~bits : bits | 1u << 31) >> 2;  // ascends as the floats do
    job.edges[job.sources + place] = piece.begin;
  });
}
#endif

INLINE long long tiles_at(const Job& job, int level) { return ((job.sources - 1) >> TILE_BITS * (level + 1)) + 1; }

struct Tree {
  long long dims;
  double* levels[LEVELS];

  INLINE explicit Tree(const Job& job) : dims(dims_of(job)) {
    levels[0] = job.tree;
    for (int level = 1; level < LEVELS; ++level) levels[level] = tile(level - 1, tiles_at(job, level - 1));
  }

  INLINE long long width() const { return FIXED_DIMS ? FIXED_DIMS : dims; }
  INLINE double* tile(int level, long long index) const {
    return levels[level] + index * TILE * (1 + (level ? 2 : 1) * width());
  }
};

// Fills one level, a tile in each task. The last tile repeats its last entry.
STEP(fill_level) {
  if (job.status[FAILURE]) return;
  const Tree tree(job);
  const long long level = job.level, dims = dims_of(job), last = (job.sources - 1) >> TILE_BITS * level;
  if (level == 0) return for_items(job, tiles_at(job, 0) * TILE, [&](long long place) INLINED {
    double* const to = tree.tile(0, place >> TILE_BITS) + (place & (TILE - 1));
    to[0] = job.order[lesser(place, last)];
    UNROLLED for (long long axis = 0; axis < dims; ++axis)
      to[(1 + axis) * TILE] = coordinate(job, lesser(place, last), axis);
  });
  for_tasks(tiles_at(job, level), job.workers, [&](long long index, long long) {
    for (int lane = 0; lane < TILE; ++lane) {
      const double* const below = tree.tile(level - 1, lesser(index * TILE + lane, last));
      for (long long row = 0; row <= 2 * dims; ++row) {
        const double* const from = below + (level == 1 && row > dims ? row - dims : row) * TILE;
        const double sign = row > dims ? -1 : 1;
        Reals least = splat(HUGE_DISTANCE);
        FOR_PARTS least = lesser(least, sign * load(from + part * WIDTH));
        tree.tile(level, index)[row * TILE + lane] = sign * lowest(least);
      }
    }
  });
}

// A number for each lane of a tile.
struct Distances {
  Reals part[PARTS];
};

// A point to measure from, and with a cell the image of the tree that it looks at.
struct Probe {
  const double* point;
  Vector offset;

  // Squared. Rounding is monotonic, so a box is never farther than a point inside it, not even in the last bit.
  template <bool BOXES>
  INLINE Distances measure(const double* tile, long long dims) const {
    Distances sum = {};
    UNROLLED for (long long axis = 0; axis < dims; ++axis) {
      const auto difference = [&](const double* row) INLINED {
        return PERIODIC ? load(row) - point[axis] + offset.at[axis] : load(row) - point[axis];
      };
      FOR_PARTS {
        const double* const low = tile + (1 + axis) * TILE + part * WIDTH;
        Reals gap = difference(low);
        if (BOXES) gap = greater(gap, lesser(difference(low + dims * TILE), splat(0)));
        sum.part[part] = axis ? sum.part[part] + product(gap, gap) : product(gap, gap);
      }
    }
    return sum;
  }
};

// The nearest of the lanes of `mask`, and the first of them on a tie.
INLINE int nearest_lane(const Distances& distances, Mask mask) {
  Reals least = splat(HUGE_DISTANCE);
  FOR_PARTS least = lanes_of(mask >> part * WIDTH) ? lesser(least, distances.part[part]) : least;
  const double nearest = lowest(least);
  return first_of(mask & lanes_where([&](int part) INLINED { return mask_of(distances.part[part] == nearest); }));
}

// Visits a group's tiles, depth first. The visitor has:
//   nearest_first()                      whether the order matters to it
//   admits(level, index, tile, gaps)     the lanes of a tile of boxes that are still worth entering
//   take(index, tile, distances, lanes)  for a tile of points
//   leave(level, index)                  after all that lies under a tile of boxes
template <class Visitor>
INLINE void walk(const Tree& tree, Range group, int top, const Probe& probe, Visitor& visitor) {
  const auto take = [&](long long index) INLINED {
    const double* const tile = tree.tile(0, index);
    visitor.take(index, tile, probe.measure<false>(tile, tree.width()), group.lanes(0, index));
  };
  Distances gaps[LEVELS];
  Mask unvisited[LEVELS];
  long long index = group.begin >> TILE_BITS * (top + 1);
  if (top == 0) return take(index);
  for (int level = top;; --level) {
    gaps[level] = probe.measure<true>(tree.tile(level, index), tree.width());
    Mask lanes = group.lanes(level, index);
    for (;;) {
      lanes &= visitor.admits(level, index, tree.tile(level, index), gaps[level]);
      while (lanes && level == 1) {
        const int lane = visitor.nearest_first() ? nearest_lane(gaps[1], lanes) : first_of(lanes);
        take(index * TILE + lane);
        lanes &= ~(1u << lane);
        if (visitor.nearest_first()) lanes &= visitor.admits(1, index, tree.tile(1, index), gaps[1]);
      }
      if (lanes) break;
      visitor.leave(level, index);
      if (level == top) return;
      lanes = unvisited[++level];
      index >>= TILE_BITS;
    }
    const int lane = visitor.nearest_first() ? nearest_lane(gaps[level], lanes) : first_of(lanes);
    unvisited[level] = lanes & ~(1u << lane);
    index = index * TILE + lane;
  }
}
