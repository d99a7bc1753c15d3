// Kernels for the emulator's own tests. Most are right or wrong according to an argument.
#include <cuda_bf16.h>
#include <cuda_fp16.h>

#define KERNEL(name) extern "C" __global__ void __launch_bounds__(1024) name
#define ID (blockIdx.x * blockDim.x + threadIdx.x)

extern "C" __global__ void __launch_bounds__(256, 2) scale(const float* x, float* out, long long n, float by) {
  if (ID < n) out[ID] = by * x[ID];
}

KERNEL(move)(const float* x, long long from, float* out, long long to) { out[to] = x[from]; }

KERNEL(load4)(const float* x, float4* out, long long read_only) {
  const float4* from = reinterpret_cast<const float4*>(x);
  *out = read_only ? __ldg(from) : *from;
}

// Threads from n on leave early, and must not hold up the barrier.
KERNEL(reverse)(const float* x, float* out, long long n, long long barrier) {
  __shared__ alignas(16) float unused[4], tile[128];
  if (threadIdx.x >= n) return;
  tile[threadIdx.x] = x[blockIdx.x * n + threadIdx.x];
  if (barrier) __syncthreads();
  out[blockIdx.x * n + threadIdx.x] = tile[n - 1 - threadIdx.x];
}

KERNEL(stale)(float* out, long long writer) {
  __shared__ float value;
  if (blockIdx.x == writer) value = 1;
  out[blockIdx.x] = value;
}

// The first 16 lanes shuffle among `mask` while the others are at the barrier.
KERNEL(meet)(int* out, unsigned mask) {
  if (threadIdx.x < 16) out[threadIdx.x] = __shfl_xor_sync(mask, int(threadIdx.x), 1);
  __syncthreads();
}

KERNEL(diverge)(int* out, long long split) {
  if (threadIdx.x < split) __syncthreads();
  else __syncthreads();
  out[threadIdx.x] = 1;
}

// Each group of 8 lanes goes round a different number of times.
KERNEL(groups)(const double* x, double* out) {
  const unsigned mask = 0xffu << (threadIdx.x % 32 / 8 * 8);
  double total = 0;
  for (int round = 0; round <= threadIdx.x / 8 % 5; ++round) {
    double sum = x[ID];
    for (int step = 4; step; step /= 2) sum += __shfl_xor_sync(mask, sum, step);
    total += sum;
  }
  __syncwarp();
  out[ID] = total;
}

KERNEL(lanes)(const long long* x, long long* out) {
  const long long value = x[threadIdx.x];
  out += threadIdx.x;
  out[0] = __shfl_sync(~0u, value, 3, 8);
  out[32] = __shfl_up_sync(~0u, value, 2, 16);
  out[64] = __shfl_down_sync(~0u, value, 5);
  out[96] = __ballot_sync(~0u, value % 2);
  out[128] = __match_any_sync(~0u, value);
}

KERNEL(arrive)(int* count, int* order) { order[atomicAdd(count, 1)] = ID + blockIdx.y * gridDim.x * blockDim.x; }

KERNEL(narrow)(const float* x, __half* a, __nv_bfloat16* b, float* wide_a, float* wide_b) {
  a[ID] = __half(x[ID]), b[ID] = __nv_bfloat16(x[ID]);
  wide_a[ID] = float(a[ID]), wide_b[ID] = float(b[ID]);
}
