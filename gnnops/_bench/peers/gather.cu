// The gather limit on a GPU: reads a row of WORDS 16-byte words for each edge, and only adds up their bits.
// Each row of blocks reads one slice of SLICE words. A group of SLICE threads takes a few adjacent edges at a time.
constexpr unsigned GROUPS = BLOCK / SLICE;

extern "C" __global__ void __launch_bounds__(BLOCK)
gather(const uint4* rows, const int* indices, long long count, unsigned* warp_sums) {
  const unsigned edges = count, word = blockIdx.y * SLICE + threadIdx.x % SLICE, group = threadIdx.x / SLICE;
  const unsigned start = group < GROUPS && word < WORDS ? (blockIdx.x * GROUPS + group) * IN_FLIGHT : edges;
  unsigned sum = 0;
  for (unsigned first = start; first < edges; first += gridDim.x * GROUPS * IN_FLIGHT) {
    uint4 found[IN_FLIGHT];
#pragma unroll
    for (unsigned u = 0; u < IN_FLIGHT; ++u)
      found[u] = __ldg(rows + size_t(__ldg(indices + min(first + u, edges - 1))) * WORDS + word);
#pragma unroll
    for (unsigned u = 0; u < IN_FLIGHT; ++u)
      sum += first + u < edges ? found[u].x + found[u].y + found[u].z + found[u].w : 0;
  }
  for (int step = 16; step; step /= 2) sum += __shfl_xor_sync(~0u, sum, step);
  if (threadIdx.x % 32 == 0) warp_sums[(blockIdx.y * gridDim.x + blockIdx.x) * (BLOCK / 32) + threadIdx.x / 32] = sum;
}
