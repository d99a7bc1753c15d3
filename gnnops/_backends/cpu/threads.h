// Threads, and the few library calls that the kernels make. Threads are OpenMP's, or on macOS the system's own.
extern "C" {
void* malloc(__SIZE_TYPE__);
void free(void*);
#if defined(_OPENMP)
int omp_get_max_threads();
#elif defined(__APPLE__)
void* dispatch_get_global_queue(long priority, unsigned long flags);
void dispatch_apply_f(__SIZE_TYPE__ count, void* queue, void* context, void (*work)(void*, __SIZE_TYPE__));
#endif
}

// `requested` is a count, or -n for as many as OpenMP would use, up to n.
inline int available_threads(long long requested) {
#if defined(_OPENMP)
  if (requested > 0) return requested;
  const int usual = omp_get_max_threads();
  return usual < -requested ? usual : -requested;
#elif defined(__APPLE__)
  return requested > 0 ? requested : -requested;
#else
  return 1;
#endif
}

// One thread never enters the thread pool, which would hang in a forked child.
template <class F>
void parallel_for(long long count, int threads, const F& body) {
  if (threads <= 1 || count <= 1) {
    for (long long index = 0; index < count; ++index) body(index);
    return;
  }
#if defined(_OPENMP)
#pragma omp parallel for schedule(dynamic) num_threads(threads)
  for (long long index = 0; index < count; ++index) body(index);
#elif defined(__APPLE__)
  struct Loop {
    const F& body;
    long long count, next;
    long long take() { return __atomic_fetch_add(&next, 1, __ATOMIC_RELAXED); }
  } shared{body, count, 0};
  dispatch_apply_f(threads, dispatch_get_global_queue(0, 0), &shared, [](void* context, __SIZE_TYPE__) {
    Loop& loop = *static_cast<Loop*>(context);
    for (long long index = loop.take(); index < loop.count; index = loop.take()) loop.body(index);
  });
#endif
}

// Starts on a cache line; `data` is null if memory ran out. Not every C library has `aligned_alloc`.
template <class E>
struct Buffer {
  void* block;
  E* data;
  explicit Buffer(long long count) : block(malloc((count * sizeof(E) / 64 + 2) * 64)) {
    data = (E*)(((__UINTPTR_TYPE__)block + 63) / 64 * 64);
  }
  Buffer(const Buffer&) = delete;
  ~Buffer() { free(block); }
  E& operator[](long long index) const { return data[index]; }
};
