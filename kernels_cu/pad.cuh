// Copies `count` packs of 16 bytes, padding each head of WIDTH elements with zeros (gnnops/_backends/cuda/padding.py).
template <int WIDTH>
INLINE void pad_heads(long long count, const T* from, T* to) {
  constexpr int PACK = 16 / sizeof(T), PACKS = (WIDTH + PACK - 1) / PACK;
  const long long index = (long long)blockIdx.x * BLOCK + threadIdx.x;
  if (index >= count) return;
  const int first = index % PACKS * PACK;
  Pack<T, PACK> pack = {};
  pack.read_first(from + index / PACKS * WIDTH + first, WIDTH - first);
  pack.write(to + index * PACK);
}

#define PAD_KERNEL(name, width) \
  extern "C" __global__ void name(long long count, const T* from, T* to) { pad_heads<width>(count, from, to); }
