// Copies index arrays of any integer types to int32, one thread for each edge. An edge with an end out of range
// becomes (-1, -1). Without HAS_SRC every edge leaves node 0.
//
// `ranges`, cleared by the host, gets three numbers for each end: the size of its most negative index, its largest
// index, and whether it has any that is not negative.
typedef unsigned long long Size;

template <class I>
__device__ bool within(I index, long long count, Size* range) {
  const bool negative = I(-1) < I(0) && (long long)index < 0;
  if (negative) {
    range[0] = max(range[0], 0 - Size(index));
  } else {
    range[1] = max(range[1], Size(index));
    range[2] = 1;
  }
  return !negative && Size(index) < Size(count);
}

extern "C" __global__ void pack(const SRC_TYPE* src, const DST_TYPE* dst, long long edges, long long num_src,
                                long long num_dst, int* packed, Size* ranges) {
  Size found[6] = {};
  for (long long e = (long long)blockIdx.x * blockDim.x + threadIdx.x; e < edges; e += (long long)gridDim.x * blockDim.x) {
    const SRC_TYPE from = HAS_SRC ? src[e] : 0;
    const DST_TYPE to = dst[e];
    const bool kept = (!HAS_SRC || within(from, num_src, found)) & within(to, num_dst, found + 3);
    packed[e] = kept ? int(from) : -1;
    packed[edges + e] = kept ? int(to) : -1;
  }
  if (!ranges) return;
  for (int k = 0; k < 6; ++k) {
    for (int step = 16; step; step /= 2) found[k] = max(found[k], __shfl_xor_sync(~0u, found[k], step));
    if (threadIdx.x % 32 == 0 && found[k]) atomicMax(ranges + k, found[k]);
  }
}
