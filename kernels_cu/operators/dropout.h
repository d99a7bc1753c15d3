// Entry `index` of a [rows, heads] array. Back ends loop over the entries themselves: there is no graph.
INLINE bool kept(const Operands& p, unsigned long long index) {
  const unsigned long long row = index / HEADS;
  return key_of(p.seed, int(index % HEADS)).hash(unsigned(row), unsigned(row >> 32)) >= unsigned(p.threshold);
}
