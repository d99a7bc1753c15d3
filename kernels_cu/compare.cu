// Compares vectors with the copies that were made of them, and raises the alarm at any difference.
// See gnnops/_backends/cuda/watch.py. Each row of blocks takes one vector.

// An element's bits, extended by zeros.
__device__ unsigned long long bits_at(const char* element, long long size) {
  if (size == 8) return *(const unsigned long long*)element;
  if (size == 4) return *(const unsigned*)element;
  return size == 2 ? *(const unsigned short*)element : *(const unsigned char*)element;
}

// `stride` and the sizes are in bytes. The copy is compact, and may be of another integer type.
struct Comparison {
  const char* values;
  long long count, stride, size;
  const char* copy;
  long long copy_size;

  __device__ bool differs() const {
    bool found = false;
    const long long threads = (long long)gridDim.x * blockDim.x;
    for (long long at = (long long)blockIdx.x * blockDim.x + threadIdx.x; at < count; at += threads)
      found |= bits_at(values + at * stride, size) != bits_at(copy + at * copy_size, copy_size);
    return found;
  }
};

#define PARAMETERS(n) \
  const char* values##n, long long count##n, long long stride##n, long long size##n, const char* copy##n, long long copy_size##n
#define COMPARISON(n) Comparison{values##n, count##n, stride##n, size##n, copy##n, copy_size##n}

// Later kernels read `alarm`. `host_alarm` is in the host's memory, which can read it without waiting.
extern "C" __global__ void compare(int* alarm, int* host_alarm, PARAMETERS(0), PARAMETERS(1), PARAMETERS(2), PARAMETERS(3)) {
  const unsigned n = blockIdx.y;
  const Comparison comparison = n == 0 ? COMPARISON(0) : n == 1 ? COMPARISON(1) : n == 2 ? COMPARISON(2) : COMPARISON(3);
  if (comparison.differs() && !atomicExch(alarm, 1)) *host_alarm = 1;
}
