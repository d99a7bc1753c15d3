// Dropout's random numbers: a hash of seed, row and head. gnnops/_operators/dropout.py has the same in NumPy.
// A Word is an unsigned, or Bits: an unsigned for each lane.
template <class Word>
INLINE Word mix(Word x) {
  x = (x ^ (x >> 16)) * 0x7feb352du;
  x = (x ^ (x >> 15)) * 0x846ca68bu;
  return x ^ (x >> 16);
}

template <class Word>
struct Key {
  Word first, second;
  // 24 random bits for the row with these halves.
  INLINE Word hash(Word low, Word high) const { return mix((mix(low ^ first) ^ high) + second) >> 8; }
};

// From the two words of a seed.
template <class Word>
INLINE Key<Word> key_of(Word low, Word high, Word head) {
  constexpr unsigned GOLDEN = 0x9e3779b9u;
  const Word first = mix(low + GOLDEN);
  return {first, mix(high ^ first) + head * GOLDEN};
}

// The heads form SEEDS equal runs, each with a seed of its own.
INLINE Key<unsigned> key_of(const unsigned* seed, int head) {
  constexpr int RUN = HEADS / SEEDS;
  return key_of(seed[head / RUN * 2], seed[head / RUN * 2 + 1], unsigned(head % RUN));
}
