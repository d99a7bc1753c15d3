// Sorting and selecting, by one worker with all its lanes: quicksort, down to ranges whose ranks are counted.
constexpr int TILE = 1 << TILE_BITS, PARTS = TILE / WIDTH;  // a tile is PARTS vectors
constexpr int SORTED_BY_SELECTING = 64;  // `select` leaves up to this many entries wholly in order
#define FOR_PARTS UNROLLED for (int part = 0; part < PARTS; ++part)

INLINE Mask first_lanes(int count) { return (1ULL << count) - 1; }

// Joins the masks of a tile's parts.
template <class F>
INLINE Mask lanes_where(F condition) {
  Mask mask = 0;
  FOR_PARTS mask |= condition(part) << part * WIDTH;
  return mask;
}

// Distinct keys, each with a value. Both arrays have a tile of room after their end.
struct Entries {
  double *values, *keys;
  INLINE Entries operator+(long long offset) const { return {values + offset, keys + offset}; }
};

// With BY_VALUE, entries are ordered by value and then by key. Without it, values are neither read nor moved.
template <bool BY_VALUE>
struct Order {
  static constexpr int SHORT = 128;
  Entries spare;  // as long as what is ordered

  INLINE static auto precedes(Reals value, Reals key, Reals other_value, Reals other_key) {
    if constexpr (BY_VALUE) return (value < other_value) | ((value == other_value) & (key < other_key));
    else return key < other_key;
  }

  INLINE static Reals values_at(Entries entries) { return BY_VALUE ? load(entries.values) : Reals{}; }

  INLINE static void put(Entries to, Reals values, Reals keys) {
    if (BY_VALUE) store(to.values, values);
    store(to.keys, keys);
  }

  INLINE static int put(Entries to, Reals values, Reals keys, Mask mask) {
    if (BY_VALUE) append(to.values, values, mask);
    append(to.keys, keys, mask);
    return count_of(mask);
  }

  INLINE static void copy(Entries to, Entries from, long long count) {
    for (long long at = 0; at < count; at += WIDTH) put(to + at, values_at(from + at), load(from.keys + at));
  }

  template <class F>
  INLINE static void count_ranks(Entries entries, int count, F place) {
    if (rank_roughly<SHORT>(BY_VALUE ? entries.values : entries.keys, count, place)) return;
    for (int first = 0; first < count; first += TILE) {
      Reals values[PARTS], keys[PARTS], ranks[PARTS] = {};
      FOR_PARTS values[part] = values_at(entries + first + part * WIDTH);
      FOR_PARTS keys[part] = load(entries.keys + first + part * WIDTH);
      for (int other = 0; other < count; ++other) {
        const Reals value = splat(BY_VALUE ? entries.values[other] : 0), key = splat(entries.keys[other]);
        FOR_PARTS ranks[part] = precedes(value, key, values[part], keys[part]) ? ranks[part] + 1 : ranks[part];
      }
      for_lanes(lesser(count - first, TILE), [&](int lane) INLINED {
        place(first + lane, in_lane(ranks[lane / WIDTH], lane % WIDTH));
      });
    }
  }

  // Moves the entries below a pivot to the front, and returns how many they are: at least one, and not all.
  INLINE long long partition(Entries entries, long long count) const {
    const auto is_before = [&](long long a, long long b) {
      const bool tied = !BY_VALUE || entries.values[a] == entries.values[b];
      return tied ? entries.keys[a] < entries.keys[b] : entries.values[a] < entries.values[b];
    };
    const long long a = count / 7, b = count / 2, c = count - count / 5;
    const long long pivot = is_before(a, b) == is_before(b, c) ? b : is_before(a, b) == is_before(a, c) ? c : a;
    const Reals value = splat(BY_VALUE ? entries.values[pivot] : 0), key = splat(entries.keys[pivot]);
    const Reals next_values = values_at(entries + count), next_keys = load(entries.keys + count);
    long long low = 0, high = 0;
    for (long long at = 0; at < count; at += WIDTH) {
      const Reals values = values_at(entries + at), keys = load(entries.keys + at);
      const Mask present = first_lanes(lesser<long long>(count - at, WIDTH));
      const Mask before = mask_of(precedes(values, keys, value, key));
      low += put(entries + low, values, keys, present & before);
      high += put(spare + high, values, keys, present & ~before);
    }
    copy(entries + low, spare, high);
    put(entries + count, next_values, next_keys);  // whole vectors were written, over what follows
    return low;
  }

  // Puts the entry of this rank in its place, with the lower ones before it.
  OUTLINED void select(Entries entries, long long count, long long rank) const {
    while (count > SORTED_BY_SELECTING) {
      const long long low = partition(entries, count);
      if (rank < low) count = low;
      else entries = entries + low, count -= low, rank -= low;
    }
    copy(spare, entries, count);
    count_ranks(spare, count, [&](int from, int to) INLINED {
      entries.values[to] = spare.values[from], entries.keys[to] = spare.keys[from];
    });
  }

  // Writes the keys in order to `sorted`.
  OUTLINED void sort(Entries entries, long long count, KEY* sorted) const {
    struct { long long first, count; } waiting[32];  // the longer side waits, so 31 halvings are the most
    for (long long first = 0, depth = 0;; first = waiting[depth].first, count = waiting[depth].count) {
      while (count > SHORT) {
        const long long low = partition(entries + first, count), high = count - low;
        waiting[depth++] = {low < high ? first + low : first, greater(low, high)};
        first += low < high ? 0 : low;
        count = lesser(low, high);
      }
      const Entries range = entries + first;
      count_ranks(range, count, [&](int from, int to) INLINED { sorted[first + to] = range.keys[from]; });
      if (!depth--) return;
    }
  }
};
