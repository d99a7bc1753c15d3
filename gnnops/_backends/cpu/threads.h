// Threads, and the few library calls that the kernels make.
extern "C" {
void* aligned_alloc(__SIZE_TYPE__, __SIZE_TYPE__);
void free(void*);
int omp_get_max_threads();
}

// `requested` is 0 for OpenMP's own count.
inline int available_threads(long long requested) {
#ifdef _OPENMP
  return requested ? requested : omp_get_max_threads();
#else
  return 1;
#endif
}

// One thread never enters OpenMP, which would hang in a forked child.
template <class F>
void parallel_for(long long count, int threads, const F& body) {
  if (threads <= 1 || count <= 1) {
    for (long long index = 0; index < count; ++index) body(index);
    return;
  }
#pragma omp parallel for schedule(dynamic) num_threads(threads)
  for (long long index = 0; index < count; ++index) body(index);
}

template <class E>
struct Buffer {
  E* data;
  explicit Buffer(long long count) : data((E*)aligned_alloc(64, (count * sizeof(E) / 64 + 1) * 64)) {}
  Buffer(const Buffer&) = delete;
  ~Buffer() { free(data); }
  E& operator[](long long index) const { return data[index]; }
};
