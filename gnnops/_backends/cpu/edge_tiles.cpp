// Runs several stages on one tile of edges after another, so that what passes between them stays in the cache.
// Follows threads.h. gnnops/_backends/cpu/edge_tiles.py writes the stages.

// One of a stage's arguments: a constant, plus multiples of what differs from tile to tile.
struct Word {
  long long constant, by_first_edge, by_edge_count, by_part, by_scratch;
};

// A function that takes its arguments as consecutive words, and returns 0 if memory ran out.
struct Stage {
  int (*run)(const void*);
  long long words;
};

// A stage of its own, whose arguments are an address and a number of bytes.
extern "C" int clear(const long long* words) {
  __builtin_memset((void*)words[0], 0, words[1]);
  return 1;
}

// Adds the other parts' totals to the first part's, in order.
template <class Real>
void add_parts(Real* totals, long long count, long long parts, int threads) {
  constexpr int RUN = 2048;
  parallel_for((count + RUN - 1) / RUN, threads, [&](long long run) {
    const long long end = count < (run + 1) * RUN ? count : (run + 1) * RUN;
    for (long long part = 1; part < parts; ++part)
#pragma omp simd
      for (long long at = run * RUN; at < end; ++at) totals[at] += totals[part * count + at];
  });
}

// The tiles are cut into parts that follow from the sizes alone. A part's tiles run in order, on one thread.
// `totals` has a row of `total_count` sums over the edges for each part. At the end its first row holds those of all.
extern "C" int run_tiles(const Stage* stages, long long stage_count, const Word* words, long long word_count,
                         long long edges, long long tile_edges, long long parts, long long scratch_bytes, char* totals,
                         long long total_count, long long real_bytes, long long requested_threads) {
  const int threads = available_threads(requested_threads);
  const long long tiles = (edges + tile_edges - 1) / tile_edges;
  int failures = 0;
  parallel_for(parts, threads, [&](long long part) {
    __builtin_memset(totals + part * total_count * real_bytes, 0, total_count * real_bytes);
    const Buffer<char> scratch(scratch_bytes);
    const Buffer<long long> arguments(word_count);
    bool ok = scratch.data && arguments.data;
    for (long long tile = tiles * part / parts; ok && tile < tiles * (part + 1) / parts; ++tile) {
      const long long first = tile * tile_edges, count = edges - first < tile_edges ? edges - first : tile_edges;
      for (long long n = 0; n < word_count; ++n) {
        const Word& word = words[n];
        arguments[n] = word.constant + word.by_first_edge * first + word.by_edge_count * count + word.by_part * part +
                       word.by_scratch * (long long)scratch.data;
      }
      const long long* next = arguments.data;
      for (long long n = 0; ok && n < stage_count; next += stages[n++].words) ok = stages[n].run(next);
    }
    if (!ok) __atomic_fetch_add(&failures, 1, __ATOMIC_RELAXED);
  });
  if (real_bytes == sizeof(float)) add_parts((float*)totals, total_count, parts, threads);
  else add_parts((double*)totals, total_count, parts, threads);
  return !failures;
}
