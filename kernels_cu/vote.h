// Label propagation: a row takes the commonest label among a sample of its columns.
#ifndef __CUDACC__
#define __device__
#endif

constexpr int VOTERS = 32;

// Which of a row's edges is the nth voter. Each round samples others.
__device__ inline int voter(int n, int length, int round) {
  return length <= VOTERS ? n : int((4LL * n + round % 4) * length / (4 * VOTERS));
}

// The largest standing wins. Ties go by a hash of the label, which neighbouring rows agree on.
__device__ inline unsigned long long standing(int votes, int label, int round) {
  const unsigned hash = (unsigned(label) + 0x632be5abu * unsigned(round)) * 0x9e3779b9u >> 8;
  return (unsigned long long)(unsigned(votes) << 24 | hash) << 32 | unsigned(label);
}

// A row without edges keeps to itself.
__device__ inline int elected(unsigned long long best, long long row, long long columns) {
  return best ? int(unsigned(best)) : int(row < columns ? row : 0);
}
