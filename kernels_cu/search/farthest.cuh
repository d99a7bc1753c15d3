// Farthest point sampling on a GPU, by one block for each group. Follows farthest.h.
//
// A group's tiles are dealt to the warps in turn, since a new point mostly affects adjacent ones. Each warp keeps the
// boxes of its own tiles, TILE to a *sheet*. A sheet is laid out as a tile of boxes. Its first row has the farthest point
// in each box, and one more row has that point's squared distance to the nearest chosen point.
struct Candidate {
  double distance = Farthest::TAKEN;
  int index = -1;

  INLINE void take(Candidate other) {
    if (other.distance > distance || (other.distance == distance && other.index < index)) *this = other;
  }

  // The best of the warp's, in every lane.
  INLINE Candidate best() const {
    Candidate found = *this;
    UNROLLED for (int step = WIDTH / 2; step; step /= 2)
      found.take({__shfl_xor_sync(~0u, found.distance, step), __shfl_xor_sync(~0u, found.index, step)});
    return found;
  }
};

// One warp's tiles of one group. Its lanes read only what they wrote themselves.
struct Share {
  const Tree tree;
  const Range group;
  long long first_tile, last_tile, warps;
  double *sheets, *nearest;  // `nearest` has each place's squared distance to the nearest chosen point

  INLINE Share(const Job& job, Range group, long long task) : tree(job), group(group), warps(blockDim.x / WIDTH) {
    const long long warp = threadIdx.x / WIDTH, group_tile = group.begin >> TILE_BITS;
    first_tile = group_tile + warp, last_tile = (group.end - 1) >> TILE_BITS;
    // Each group's part of the scratch is offset by its number, since two groups may meet in one tile.
    nearest = job.scratch + task * TILE;
    sheets = job.scratch + (tiles_at(job, 0) + job.sample_count) * TILE;
    sheets += ((group_tile + task) / TILE + task * (warps + 1) + warp) * sheet_size();
  }

  INLINE long long sheet_size() const { return 2 * (1 + tree.width()) * TILE; }
  INLINE double* distances(double* sheet) const { return sheet + sheet_size() - TILE; }

  // Calls visit(sheet, tile), where `tile` is that of the sheet's first lane.
  template <class F>
  INLINE void for_sheets(F visit) const {
    double* sheet = sheets;
    for (long long tile = first_tile; tile <= last_tile; tile += TILE * warps, sheet += warps * sheet_size())
      visit(sheet, tile);
  }

  INLINE void start(double* sheet, long long first) const {
    const int own = own_lane();
    for (long long row = 0; row <= 2 * tree.width(); ++row) sheet[row * TILE + own] = row ? 0 : -1;
    distances(sheet)[own] = first + own * warps <= last_tile ? HUGE_DISTANCE : Farthest::TAKEN;
    for (long long lane = 0, tile = first; lane < TILE && tile <= last_tile; ++lane, tile += warps) {
      nearest[tile * TILE + own] = lanes_of(group.lanes(0, tile)) ? HUGE_DISTANCE : Farthest::TAKEN;
      for (long long row = 1; row <= tree.width(); ++row) {
        const double x = load(tree.tile(0, tile) + row * TILE), low = lowest(x), high = -lowest(-x);
        if (lane == own) sheet[row * TILE + own] = low, sheet[(row + tree.width()) * TILE + own] = high;
      }
    }
  }

  // Takes a newly chosen point into account, and returns the farthest point of this lane's box.
  INLINE Candidate update(double* sheet, long long first, const Probe& probe, int chosen) const {
    const int own = own_lane();
    Candidate farthest = {load(distances(sheet)), int(load(sheet))};
    const double gap = probe.measure<true>(sheet, tree.width()).part[0];
    // The box of the chosen point is entered in any case, to mark it. At the start, all the boxes are.
    for (Mask lanes = mask_of(gap < farthest.distance || farthest.index == chosen); lanes; lanes &= lanes - 1) {
      const long long tile = first + first_of(lanes) * warps;
      const double* const points = tree.tile(0, tile);
      const int index = load(points);
      const double distance = probe.measure<false>(points, tree.width()).part[0];
      double& kept = nearest[tile * TILE + own];
      kept = index == chosen ? Farthest::TAKEN : lesser(kept, distance);
      const Candidate found = Candidate{kept, index}.best();
      if (first_of(lanes) == own) farthest = found, distances(sheet)[own] = found.distance, sheet[own] = found.index;
    }
    return farthest;
  }
};

STEP(choose_farthest_in_blocks) {
  if (job.status[FAILURE]) return;
  // Each warp's candidate. Turns alternate between two rows, so that one barrier for each point is enough.
  __shared__ double distances[2][WIDTH];
  __shared__ int indices[2][WIDTH];
  const int warp = threadIdx.x / WIDTH, lane = own_lane();
  int turn = 0;
  for (long long task = blockIdx.x; task < job.sample_count; task += gridDim.x) {
    const Sample sample = ((const Sample*)job.samples)[task];
    const Share share(job, {sample.begin, sample.end}, task);
    share.for_sheets([&](double* sheet, long long first) { share.start(sheet, first); });
    int chosen = sample.start;
    for (int n = 0; n < sample.count; ++n, turn ^= 1) {
      if (threadIdx.x == 0) job.edges[sample.first_result + n] = chosen;
      const Probe probe = {job.points + chosen * dims_of(job)};
      Candidate own;
      share.for_sheets([&](double* sheet, long long first) { own.take(share.update(sheet, first, probe, chosen)); });
      own = own.best();
      if (lane == 0) distances[turn][warp] = own.distance, indices[turn][warp] = own.index;
      __syncthreads();
      chosen = (lane < share.warps ? Candidate{distances[turn][lane], indices[turn][lane]} : Candidate{}).best().index;
    }
  }
}
