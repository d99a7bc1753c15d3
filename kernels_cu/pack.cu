// Copies index arrays of any integer types to int32, one thread for each edge. An edge with an end out of range
// becomes (-1, -1). Without HAS_SRC every edge leaves node 0.
typedef unsigned long long Size;

// What was found at one end of the edges: all that the host will want to know, so that it waits only once.
struct Report {
  Size most_negative;  // as a size
  Size highest;
  Size has_highest;   // whether any index is not negative
  Size has_long_row;  // whether an index may occur more than `piece` times
  Size digest;        // the sum of a hash of each index and its position
};

// The finaliser of SplitMix64.
__device__ Size mixed(Size x) {
  x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9ull;
  x = (x ^ x >> 27) * 0x94d049bb133111ebull;
  return x ^ x >> 31;
}

template <class I>
__device__ bool within(I index, long long position, long long count, Report& found) {
  const bool negative = I(-1) < I(0) && (long long)index < 0;
  if (negative) {
    found.most_negative = max(found.most_negative, 0 - Size(index));
  } else {
    found.highest = max(found.highest, Size(index));
    found.has_highest = 1;
  }
  found.digest += mixed(mixed(position + 1) + Size(index));
  return !negative && Size(index) < Size(count);
}

// Counts one more edge of a row, and says whether the row is now too long. A hub's counter is then left alone.
__device__ bool overflows(unsigned* counter, long long piece) {
  return *counter > piece || atomicAdd(counter, 1u) >= piece;
}

// Raises `*word` to the largest value in this warp.
__device__ void raise_to(Size* word, Size value) {
  for (int step = 16; step; step /= 2) value = max(value, __shfl_xor_sync(~0u, value, step));
  if (threadIdx.x % 32 == 0 && value) atomicMax(word, value);
}

__device__ void add_to(Size* word, Size value) {
  for (int step = 16; step; step /= 2) value += __shfl_xor_sync(~0u, value, step);
  if (threadIdx.x % 32 == 0) atomicAdd(word, value);
}

// `reports` and `degrees` are both null, or both cleared. Each end has `counters` degrees, a power of two, and nodes
// that are equal modulo that share one.
extern "C" __global__ void pack(const SRC_TYPE* src, const DST_TYPE* dst, long long edges, long long num_src,
                                long long num_dst, int* packed, Report* reports, unsigned* degrees, long long counters,
                                long long piece) {
  Report found[2] = {};
  const long long stride = (long long)gridDim.x * blockDim.x;
  for (long long e = (long long)blockIdx.x * blockDim.x + threadIdx.x; e < edges; e += stride) {
    const SRC_TYPE from = HAS_SRC ? src[e] : 0;
    const DST_TYPE to = dst[e];
    const bool kept = (!HAS_SRC || within(from, e, num_src, found[0])) & within(to, e, num_dst, found[1]);
    packed[e] = kept ? int(from) : -1;
    packed[edges + e] = kept ? int(to) : -1;
    if (kept && reports) {
      found[0].has_long_row |= overflows(degrees + (from & (counters - 1)), piece);
      found[1].has_long_row |= overflows(degrees + counters + (to & (counters - 1)), piece);
    }
  }
  if (!reports) return;
  for (int end = 0; end < 2; ++end) {
    raise_to(&reports[end].most_negative, found[end].most_negative);
    raise_to(&reports[end].highest, found[end].highest);
    raise_to(&reports[end].has_highest, found[end].has_highest);
    raise_to(&reports[end].has_long_row, found[end].has_long_row);
    add_to(&reports[end].digest, found[end].digest);
  }
}
