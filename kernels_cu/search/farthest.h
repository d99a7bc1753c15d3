// Farthest point sampling, by one worker for each group.
//
// Beside each tile of the tree, a group has one of its own with two rows. For a point, they hold its squared distance
// to the nearest chosen point, and its index. For a box, they hold those of the farthest point inside. A new point
// enters only the boxes that are nearer to it than that.
struct Farthest {
  static constexpr double TAKEN = -1;  // a chosen point, or a lane of another group
  double* levels[LEVELS + 1];
  double chosen;

  INLINE bool nearest_first() const { return false; }
  INLINE double* rows(int level, long long index) const { return levels[level] + 2 * TILE * index; }

  // The boxes around the chosen point are entered in any case, to mark it.
  INLINE Mask admits(int level, long long index, const double*, const Distances& gaps) const {
    return lanes_where([&](int part) INLINED {
      const double* const own = rows(level, index) + part * WIDTH;
      return mask_of((gaps.part[part] < load(own)) | (load(own + TILE) == chosen));
    });
  }

  INLINE void take(long long index, const double* tile, const Distances& distances, Mask) {
    FOR_PARTS {
      double* const own = rows(0, index) + part * WIDTH;
      const Reals indices = load(tile + part * WIDTH);
      store(own, indices == chosen ? splat(TAKEN) : lesser(load(own), distances.part[part]));
      store(own + TILE, indices);
    }
    leave(0, index);
  }

  INLINE void leave(int level, long long index) {
    const double* const own = rows(level, index);
    Reals most = splat(TAKEN);
    FOR_PARTS most = greater(most, load(own + part * WIDTH));
    const double distance = -lowest(-most);
    Mask tied = lanes_where([&](int part) INLINED { return mask_of(load(own + part * WIDTH) == distance); });
    double farthest = own[TILE + first_of(tied)];
    while (tied &= tied - 1) farthest = lesser(farthest, own[TILE + first_of(tied)]);
    double* const above = rows(level + 1, index >> TILE_BITS) + (index & (TILE - 1));
    for_lanes(1, [&](int) INLINED { above[0] = distance, above[TILE] = farthest; });
  }
};

// One row of `samples`.
struct Sample {
  int begin, end, start, first_result, count;
};

STEP(choose_farthest) {
  if (job.status[FAILURE]) return;
  const Tree tree(job);
  for_tasks(job.sample_count, job.workers, [&](long long task, long long) {
    const Sample sample = ((const Sample*)job.samples)[task];
    const Range group = {sample.begin, sample.end};
    const int top = group.top();
    Farthest state;
    double* level_start = job.scratch;
    for (int level = 0; level <= top + 1; ++level) {
      state.levels[level] = level_start + 2 * TILE * task;  // moved along, so that no two groups share a tile
      level_start += 2 * TILE * (tiles_at(job, level) + job.sample_count);
      const int shift = TILE_BITS * (level + 1);
      for (long long index = group.begin >> shift; index <= (group.end - 1) >> shift; ++index) {
        FOR_PARTS {
          double* const own = state.rows(level, index) + part * WIDTH;
          const auto is_own = lanes_of(group.lanes(level, index) >> part * WIDTH);
          store(own, is_own ? splat(HUGE_DISTANCE) : splat(Farthest::TAKEN));
          store(own + TILE, splat(-1));
        }
      }
    }
    const long long root = group.begin >> TILE_BITS * (top + 1);
    state.chosen = sample.start;
    for (int n = 0; n < sample.count; ++n) {
      const long long row = job.edges[sample.first_result + n] = state.chosen;
      walk(tree, group, top, {job.points + row * dims_of(job)}, state);
      state.chosen = state.rows(top + 1, root / TILE)[TILE + root % TILE];
    }
  });
}
