// Copies index arrays of any integer types to int32, one thread for each edge. An edge with an end out of range
// becomes (-1, -1). Without HAS_SRC every edge leaves node 0.
typedef unsigned long long Size;

// What was found at one end of the edges.
struct Report {
  Size most_negative;  // as a size
  Size highest;
  Size has_highest;   // whether any index is not negative
  Size degree_bound;  // no index occurs more often; 0 if that was not counted
};

template <class I>
__device__ bool within(I index, long long count, Report& found) {
  const bool negative = I(-1) < I(0) && (long long)index < 0;
  if (negative) {
    found.most_negative = max(found.most_negative, 0 - Size(index));
  } else {
    found.highest = max(found.highest, Size(index));
    found.has_highest = 1;
  }
  return !negative && Size(index) < Size(count);
}

// Raises `*word` to the largest value in this warp.
__device__ void raise_to(Size* word, Size value) {
  for (int step = 16; step; step /= 2) value = max(value, __shfl_xor_sync(~0u, value, step));
  if (threadIdx.x % 32 == 0 && value) atomicMax(word, value);
}

// Calls `visit` with the ends of each edge that is kept. `reports`, if given, must be cleared already.
template <class F>
__device__ void pack_edges(const SRC_TYPE* src, const DST_TYPE* dst, long long edges, long long num_src,
                           long long num_dst, int* packed, Report* reports, F visit) {
  Report found[2] = {};
  const long long stride = (long long)gridDim.x * blockDim.x;
  for (long long e = (long long)blockIdx.x * blockDim.x + threadIdx.x; e < edges; e += stride) {
    const SRC_TYPE from = HAS_SRC ? src[e] : 0;
    const DST_TYPE to = dst[e];
    const bool kept = (!HAS_SRC || within(from, num_src, found[0])) & within(to, num_dst, found[1]);
    packed[e] = kept ? int(from) : -1;
    packed[edges + e] = kept ? int(to) : -1;
    if (kept) visit(int(from), int(to));
  }
  if (!reports) return;
  for (int end = 0; end < 2; ++end) {
    raise_to(&reports[end].most_negative, found[end].most_negative);
    raise_to(&reports[end].highest, found[end].highest);
    raise_to(&reports[end].has_highest, found[end].has_highest);
  }
}

extern "C" __global__ void pack(const SRC_TYPE* src, const DST_TYPE* dst, long long edges, long long num_src,
                                long long num_dst, int* packed, Report* reports) {
  pack_edges(src, dst, edges, num_src, num_dst, packed, reports, [](int, int) {});
}

// One block, which clears the reports itself and also bounds the degrees. That tells the host whether any row will
// be split, so it need not wait again after sorting. Nodes that are equal modulo SMALL_BLOCK share a counter.
extern "C" __global__ void __launch_bounds__(SMALL_BLOCK)
pack_small(const SRC_TYPE* src, const DST_TYPE* dst, long long edges, long long num_src, long long num_dst,
           int* packed, Report* reports) {
  __shared__ unsigned degrees[2][SMALL_BLOCK];
  degrees[0][threadIdx.x] = degrees[1][threadIdx.x] = 0;
  if (threadIdx.x < 2) reports[threadIdx.x] = Report{0, 0, 0, 1};
  __syncthreads();
  pack_edges(src, dst, edges, num_src, num_dst, packed, reports, [&](int from, int to) {
    atomicAdd(&degrees[0][from % SMALL_BLOCK], 1u);
    atomicAdd(&degrees[1][to % SMALL_BLOCK], 1u);
  });
  __syncthreads();
  for (int end = 0; end < 2; ++end) raise_to(&reports[end].degree_bound, degrees[end][threadIdx.x]);
}
