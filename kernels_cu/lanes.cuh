// The operators' vocabulary (shared.h) on a GPU.
//
// A group of LANES threads takes one row of a tile, and blockIdx.y is the tile. The tile has TILE_HEADS heads of
// HEAD_LANES lanes each. A lane loads packs of up to 16 bytes, HEAD_LANES packs apart, so that a group's loads are
// adjacent. Lanes past a head's end, or past the last head, read zeros and write nothing. A Cell is one scalar.
#define INLINE __device__ __forceinline__
typedef STORED T;
typedef REAL real;
typedef real Cell;
typedef int Index;
typedef unsigned Bits;

constexpr int LANES = TILE_HEADS * HEAD_LANES, GROUPS = BLOCK / LANES;
static_assert(LANES <= 32 && (LANES & (LANES - 1)) == 0, "a group is a power of two of one warp's lanes");

// Unrolling keeps cells in registers. More than 64 would not fit there anyway, so a longer loop stays a loop.
template <int N, class F>
INLINE void each(F f) {
  if constexpr (N <= 64) {
#pragma unroll
    for (int k = 0; k < N; ++k) f(k);
  } else {
    for (int k = 0; k < N; ++k) f(k);
  }
}

INLINE real infinity() { return __int_as_float(0x7f800000); }
INLINE Cell splat(real x) { return x; }
INLINE Index splat_index(int x) { return x; }
INLINE Bits splat_bits(unsigned x) { return x; }
INLINE bool at_least(Bits hash, real threshold) { return hash >= unsigned(threshold); }
INLINE bool any_of(bool condition) { return condition; }
INLINE float product(float a, float b) { return __fmul_rn(a, b); }
INLINE double product(double a, double b) { return __dmul_rn(a, b); }
INLINE float exponential(float x) { return __expf(x); }
INLINE double exponential(double x) { return exp(x); }
template <class Real> INLINE Real logarithm(Real x) { return log(x); }

template <int WIDTH_, int PACK_, int LOADS_>
struct Shape {
  static constexpr int WIDTH = WIDTH_, PACK = PACK_, LOADS = LOADS_, CELLS = PACK * LOADS;
  static constexpr int PACKS = (WIDTH + PACK - 1) / PACK;
  // A ragged head ends inside a pack. `gather` then reads a padded copy, and all else goes element by element.
  static constexpr bool RAGGED = WIDTH % PACK != 0;
  using Padded = Shape<PACKS * PACK, PACK, LOADS>;
  static_assert(CHUNKS * LOADS * HEAD_LANES >= PACKS, "the lanes cover a head");
};

// The lane's column in another row. Counting in bytes makes the address one widening multiply-add.
template <int WIDTH, class E>
INLINE E* in_row(E* column, unsigned row) {
  return (E*)((const char*)column + size_t(row) * unsigned(WIDTH * sizeof(E)));
}

// The same for loads. The empty asm makes the compiler keep `column` in a register; otherwise it works the column
// out again for every edge, which doubles the address arithmetic.
template <int WIDTH, class E>
INLINE const E* in_row(const E* column, unsigned row) {
#ifdef __CUDACC_VER_MAJOR__
  if (WIDTH > 1) asm("" : "+l"(column));
#endif
  return (const E*)((const char*)column + size_t(row) * unsigned(WIDTH * sizeof(E)));
}

struct Lane {
  using Keys = Shape<KEY_WIDTH, KEY_PACK, KEY_LOADS>;
  using Values = Shape<VALUE_WIDTH, VALUE_PACK, VALUE_LOADS>;
  int head, first;  // `first` counts packs within the head

  INLINE bool has_head() const { return HEADS % TILE_HEADS == 0 || head < HEADS; }
  template <class S>
  INLINE bool has_pack(int n) const {
    return has_head() && (CHUNKS * S::LOADS * HEAD_LANES == S::PACKS || first + n * HEAD_LANES < S::PACKS);
  }
  // The head's elements from the start of pack n on.
  template <class S>
  INLINE int left_at(int n) const { return S::WIDTH - (first + n * HEAD_LANES) * S::PACK; }
  template <class S, class E>
  INLINE E* pack_in(E* array, unsigned row, int n) const {
    return in_row<HEADS * S::WIDTH>(array + (head * S::WIDTH + first * S::PACK), row) + n * HEAD_LANES * S::PACK;
  }
  template <int STRIDE, class E>
  INLINE E* head_in(E* array, unsigned row) const { return in_row<HEADS * STRIDE>(array + head * STRIDE, row); }
};

// A head that is wider than a tile spans CHUNKS of them.
INLINE Lane this_lane() {
  const int lane = threadIdx.x % LANES, tile = TILES == 1 ? 0 : blockIdx.y;
  return {HEADS == 1 ? 0 : tile / CHUNKS * TILE_HEADS + lane / HEAD_LANES,
          tile % CHUNKS * VALUE_LOADS * HEAD_LANES + lane % HEAD_LANES};
}

template <int BYTES> struct WordOf { typedef uint4 type; };
template <> struct WordOf<8> { typedef uint2 type; };
template <> struct WordOf<4> { typedef unsigned type; };
template <> struct WordOf<2> { typedef unsigned short type; };

// N elements, as the widest words that hold them.
template <class E, int N>
struct Pack {
  typedef typename WordOf<N * sizeof(E)>::type Word;
  static constexpr int WORDS = N * sizeof(E) / sizeof(Word);
  Word word[WORDS];

  INLINE E get(int k) const {
    E element;
    memcpy(&element, (const char*)word + k * sizeof(E), sizeof(E));
    return element;
  }
  INLINE void set(int k, E element) { memcpy((char*)word + k * sizeof(E), &element, sizeof(E)); }
  INLINE void read(const E* from) { each<WORDS>([&](int w) { word[w] = __ldg((const Word*)from + w); }); }
  INLINE void write(E* to) const { each<WORDS>([&](int w) { ((Word*)to)[w] = word[w]; }); }

  // At most `count` elements, at any alignment.
  INLINE void read_first(const E* from, int count) {
    each<N>([&](int k) {
      if (k < count) set(k, from[k]);
    });
  }
  INLINE void write_first(E* to, int count) const {
    each<N>([&](int k) {
      if (k < count) to[k] = get(k);
    });
  }
};

template <class E> struct CellOf { typedef Cell type; };
template <> struct CellOf<int> { typedef Index type; };

// Halves stay packed until they are used, which halves the registers that edges in flight take.
template <class S, class E>
struct Slice {
  Pack<E, S::PACK> pack[S::LOADS];
  INLINE auto operator[](int k) const { return typename CellOf<E>::type(pack[k / S::PACK].get(k % S::PACK)); }
};

template <class S, class E>
INLINE Slice<S, E> load(Lane at, bool present, const E* array, unsigned row) {
  Slice<S, E> slice = {};
  each<S::LOADS>([&](int n) {
    if (present && at.has_pack<S>(n)) {
      if constexpr (S::RAGGED) slice.pack[n].read_first(at.pack_in<S>(array, row, n), at.left_at<S>(n));
      else slice.pack[n].read(at.pack_in<S>(array, row, n));
    }
  });
  return slice;
}

template <class S>
INLINE Slice<S, T> gather(Lane at, bool present, const T* array, unsigned row) {
  const auto padded = load<typename S::Padded>(at, present, array, row);
  Slice<S, T> slice;
  each<S::LOADS>([&](int n) { slice.pack[n] = padded.pack[n]; });
  return slice;
}

template <class S, class E, class C>
INLINE void store(Lane at, E* array, unsigned row, const C& cells) {
  each<S::LOADS>([&](int n) {
    Pack<E, S::PACK> pack;
    each<S::PACK>([&](int k) { pack.set(k, E(cells[n * S::PACK + k])); });
    if (at.has_pack<S>(n)) {
      if constexpr (S::RAGGED) pack.write_first(at.pack_in<S>(array, row, n), at.left_at<S>(n));
      else pack.write(at.pack_in<S>(array, row, n));
    }
  });
}

template <int STRIDE = 1>
INLINE Cell load_head(Lane at, bool present, const real* array, unsigned row) {
  return present && at.has_head() ? __ldg(at.head_in<STRIDE>(array, row)) : 0;
}

template <int STRIDE = 1>
INLINE void store_head(Lane at, real* array, unsigned row, Cell value) {
  if (at.has_head() && at.first == 0) *at.head_in<STRIDE>(array, row) = value;
}

INLINE void expect_store(Lane, real*, unsigned) {}

// What attention's backward pass gathers for each head of a target: one 16-byte word in float32.
struct Packed { Cell score, shift, normaliser, delta; };

INLINE Packed load_packed(Lane at, const real* array, unsigned row) {
  Pack<real, 4> pack = {};
  if (at.has_head()) pack.read(at.head_in<4>(array, row));
  return {pack.get(0), pack.get(1), pack.get(2), pack.get(3)};
}

INLINE void store_packed(Lane at, real* array, unsigned row, Packed value) {
  Pack<real, 4> pack;
  pack.set(0, value.score);
  pack.set(1, value.shift);
  pack.set(2, value.normaliser);
  pack.set(3, value.delta);
  if (at.has_head() && at.first == 0) pack.write(at.head_in<4>(array, row));
}

template <class F>
INLINE Bits head_bits(Lane at, F of_head) { return of_head(at.has_head() ? at.head : 0); }

template <class S>
INLINE Cell spread(Cell head, int) { return head; }

// Every lane of the head gets the same sum. All lanes of the group must call this together.
template <class S, class A, class B>
INLINE Cell dot(const A& a, const B& b) {
  Cell sum = product(a[0], b[0]);
  each<S::CELLS - 1>([&](int k) { sum = fma(a[k + 1], b[k + 1], sum); });
  const unsigned group = (0xffffffffu >> (32 - LANES)) << (threadIdx.x % 32 / LANES * LANES);
#pragma unroll
  for (int step = HEAD_LANES / 2; step; step /= 2) sum += __shfl_xor_sync(group, sum, step);
  return sum;
}
