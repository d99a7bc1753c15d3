// One pass over `[outer, rows, width]` numbers of type T, in order, into `[outer, groups, width]`. Nothing is sorted.
// HOW is 0 for a sum or a mean, 1 for a max and -1 for a min. Those skip NaN, and start from the last finite number.
typedef long long Int;

struct Call {
  const T* src;
  const Int *index, *indptr;  // one of them gives the groups
  T* out;
  Int* arg;     // the winners' rows, or null
  Int* counts;  // for a mean, zeros that become the groups' sizes; or null
  Int outer, rows, width, groups, threads;
};

// For the groups from `low` to `high`. Returns false if an index or a pointer is out of range.
template <int WIDTH, bool ARG>
static bool reduce(const Call call, Int slice, Int low, Int high) {
  constexpr T START = -(HOW) * LARGEST;
  const Int width = WIDTH ? WIDTH : call.width;
  const T* __restrict const src = call.src + slice * call.rows * width;
  T* __restrict const out = call.out + slice * call.groups * width;
  Int* __restrict const arg = call.arg + slice * call.groups * width;
  Int* const counts = slice ? nullptr : call.counts;
  const auto take = [&](Int row, Int group) {
    for (Int column = 0; !WIDTH && column < width; column += 64 / sizeof(T))
      __builtin_prefetch(src + row * width + column + 4096 / sizeof(T));
#pragma omp simd
    for (Int column = 0; column < width; ++column) {
      const Int at = group * width + column;
      const T x = src[row * width + column], old = out[at];
      const bool wins = HOW > 0 ? x > old : x < old;
      out[at] = HOW == 0 ? old + x : wins ? x : old;
      if (ARG) arg[at] += (row - arg[at]) & -Int(wins);  // a branch would often be mispredicted
    }
  };
  for (Int at = low * width; at < high * width; ++at) out[at] = START;
  for (Int at = low * width; ARG && at < high * width; ++at) arg[at] = call.rows;
  for (Int row = 0; call.index && row < call.rows; ++row) {
    const Int group = call.index[row];
    if (group >= low && group < high) {
      take(row, group);
      if (counts) ++counts[group];
    } else if (group < 0 || group >= call.groups) {
      return false;
    }
  }
  for (Int group = low; call.indptr && group < high; ++group) {
    const Int begin = call.indptr[group], end = call.indptr[group + 1];
    if (begin < 0 || end < begin || end > call.rows) return false;
    for (Int row = begin; row < end; ++row) take(row, group);
    if (counts) counts[group] = end - begin;
  }
  for (Int group = low; call.counts && group < high; ++group) {
    const T count = call.counts[group] = call.counts[group] ? call.counts[group] : 1;
#pragma omp simd
    for (Int column = 0; column < width; ++column) out[group * width + column] /= count;
  }
  for (Int at = low * width; HOW && at < high * width; ++at) out[at] = out[at] == START ? 0 : out[at];
  return true;
}

template <bool ARG>
static auto for_width(Int width) {
  return width == 1 ? reduce<1, ARG> : width == 3 ? reduce<3, ARG> : reduce<0, ARG>;
}

// Threads share the groups. Each reads the whole index, which pays only beside wide rows.
extern "C" int run(const Call& call) {
  const auto kernel = HOW && call.arg ? for_width<HOW != 0>(call.width) : for_width<false>(call.width);
  const bool is_large = call.outer * call.rows * call.width >= 1 << 18 && (call.indptr || call.width >= 16);
  const int threads = is_large ? available_threads(call.threads) : 1;
  int failures = 0;
  parallel_for(threads, threads, [&](Int part) {
    for (Int slice = 0; slice < call.outer; ++slice)
      if (!kernel(call, slice, call.groups * part / threads, call.groups * (part + 1) / threads))
        __atomic_add_fetch(&failures, 1, __ATOMIC_RELAXED);
  });
  return !failures;
}
