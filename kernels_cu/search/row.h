// The search for one target's sources.
//
// An edge's *key* is a whole number in a double: its source, and then with a cell its three shifts, each in
// `shift_bits` bits. Keys order a row, and break ties between distances.

// Gathers the edges that precede a bound. With KEEPS, only the `most` nearest are wanted: whenever it holds `limit`
// edges, it drops the others and tightens the bound. Without it, edges beyond `limit` are only counted.
template <bool KEEPS>
struct Row {
  Entries found, spare;
  long long most, limit;
  long long own_place;          // of the loop that is left out, or -1
  double key_scale, image_key;  // of a source, and of the shifts of the image that is being searched
  double bound, bound_key;
  long long count;
  bool is_loose;  // whether far more than `most` may lie within the bound

  INLINE void restart(double first_bound) {
    bound = first_bound, bound_key = -1, count = 0, is_loose = KEEPS && bound > HUGE_DISTANCE;
  }

  INLINE bool nearest_first() const { return KEEPS && is_loose; }
  INLINE void leave(int, long long) const {}

  INLINE Reals keys(const double* tile, int part) const {
    return PERIODIC ? load(tile + part * WIDTH) * key_scale + image_key : load(tile + part * WIDTH);
  }

  // A box has its lowest index, so that a pile of equal points is passed over once the first of them are kept.
  INLINE Mask within(const double* tile, const Distances& distances, int part) const {
    if (!nearest_first()) return mask_below(distances.part[part], splat(bound));
    return mask_of(Order<true>::precedes(distances.part[part], keys(tile, part), splat(bound), splat(bound_key)));
  }

  INLINE Mask admits(int, long long, const double* tile, const Distances& gaps) const {
    return lanes_where([&](int part) INLINED { return within(tile, gaps, part); });
  }

  INLINE void take(long long index, const double* tile, const Distances& distances, Mask lanes) {
    lanes &= ~(Mask(index == own_place >> TILE_BITS) << (own_place & (TILE - 1)));
    const Entries end = found + (KEEPS ? count : lesser(count, limit));
    int added = 0;
    FOR_PARTS {
      const Mask kept = within(tile, distances, part) & lanes >> part * WIDTH;
      added += Order<KEEPS>::put(end + added, distances.part[part], keys(tile, part), kept);
    }
    count += added;
    if (KEEPS && count >= (bound > HUGE_DISTANCE ? greater<long long>(most, UNCUT) : limit)) tighten();
    if (!KEEPS && count > most) bound = 0;
  }

  INLINE void tighten() {
    Order<true>{spare}.select(found, count, most - 1);
    bound = found.values[most - 1], bound_key = found.keys[most - 1];
    count = most, is_loose = true;
  }
};

// A group that is not cut has too few tiles for boxes to save anything.
template <bool KEEPS>
INLINE void visit(const Tree& tree, Range group, const Probe& probe, Row<KEEPS>& row) {
  if (group.size() > UNCUT) return walk(tree, group, group.top(), probe, row);
  for (long long index = group.begin >> TILE_BITS; index * TILE < group.end; ++index) {
    const double* const tile = tree.tile(0, index);
    row.take(index, tile, probe.measure<false>(tile, FIXED_DIMS), group.lanes(0, index));
  }
}

// Visits every image of the group that reaches within the row's bound. As that may shrink, they come in growing boxes.
template <bool KEEPS>
INLINE void visit_images(const Job& job, const Tree& tree, Range group, const Lattice& lattice, Probe probe,
                         Row<KEEPS>& row) {
  constexpr double SLACK = 1e-5;  // rounding may leave a wrapped point just outside its cell
  const Vector place = lattice.dual.times(*(const Vector*)probe.point), &density = lattice.density;
  const double spacing = 1 / greater(greater(density.at[0], density.at[1]), density.at[2]);
  const double values = 1LL << job.shift_bits, half = values / 2;
  const long long own_place = row.own_place;
  row.key_scale = values * values * values;
  int done_low[3] = {1}, done_high[3] = {};
  for (double reach = row.nearest_first() ? 0 : 2 * spacing;; reach = greater(2 * reach, spacing)) {
    int low[3] = {}, high[3] = {};
    for (int a = 0; a < 3; ++a) {
      const double cells = lesser(reach, sqrt(row.bound)) * density.at[a] + SLACK;
      if (density.at[a]) low[a] = -floor(1 + cells - place.at[a]), high[a] = floor(place.at[a] + cells);
    }
    for (int i = low[0]; i <= high[0]; ++i) {
      for (int j = low[1]; j <= high[1]; ++j) {
        const bool crosses = done_low[0] <= i && i <= done_high[0] && done_low[1] <= j && j <= done_high[1];
        for (int k = low[2]; k <= high[2]; ++k) {
          if (crosses && done_low[2] <= k && k <= done_high[2]) continue;
          const Vector shift = lattice.steps.combine({{double(i), double(j), double(k)}});
          for (const double cells : shift.at)
            if (fabs(cells) >= half) return fail(job, FAR_IMAGE);
          probe.offset = lattice.cell.combine(shift);
          row.image_key = ((shift.at[0] + half) * values + shift.at[1] + half) * values + shift.at[2] + half;
          row.own_place = i || j || k ? -1 : own_place;
          visit(tree, group, probe, row);
        }
      }
    }
    row.own_place = own_place;
    if (row.nearest_first() && row.count >= row.most) row.tighten();
    if (row.bound <= reach * reach) return;
    for (int a = 0; a < 3; ++a) done_low[a] = low[a], done_high[a] = high[a];
  }
}

// A target's nearest mostly lie within a `guess` from the last target's, and then the bound needs no tightening.
template <bool KEEPS>
INLINE void search(const Job& job, const Tree& tree, int id, Range group, const double* point, Row<KEEPS>& row,
                   double guess) {
  for (double bound = lesser(guess, job.bound);; bound = job.bound) {
    row.restart(bound);
    if constexpr (PERIODIC) visit_images(job, tree, group, lattice_of(job, id), {point}, row);
    else visit(tree, group, {point}, row);
    if (row.count >= row.most || bound == job.bound) return;
  }
}

// In many dimensions boxes rule nothing out. So several targets go through all of a group's tiles together.
template <bool KEEPS, int TARGETS>
INLINE void scan(const Tree& tree, Range group, const double* (&points)[TARGETS], Row<KEEPS>* rows, int count) {
  for (long long index = group.begin >> TILE_BITS; index * TILE < group.end; ++index) {
    const double* const tile = tree.tile(0, index);
    constexpr int AT_ONCE = PARTS > 4 ? 2 : PARTS;  // as many as the registers hold
    Distances sums[TARGETS] = {};
    UNROLLED for (int first = 0; first < PARTS; first += AT_ONCE) {
      for (long long axis = 0; axis < tree.dims; ++axis) {
        UNROLLED for (int n = 0; n < TARGETS; ++n) UNROLLED for (int part = first; part < first + AT_ONCE; ++part) {
          const Reals gap = load(tile + (1 + axis) * TILE + part * WIDTH) - points[n][axis];
          sums[n].part[part] = add_square(sums[n].part[part], gap);
        }
      }
    }
    UNROLLED for (int n = 0; n < TARGETS; ++n)
      if (n < count) rows[n].take(index, tile, sums[n], group.lanes(0, index));
  }
}
