// Drops entries of a [rows, heads] array. There is no graph: a back end presents a few entries at a time, all of
// one head and in consecutive rows, one to a lane.
template <class At>
struct Dropout : Pass<At> {
  using Pass<At>::p;

  const Key<unsigned> first_key = key_of(p.seed, 0);  // the only one, unless vmap has added heads

  template <class Run>
  INLINE void take(Run entries) const {
    const Key<unsigned> key = HEADS == 1 ? first_key : key_of(p.seed, entries.head);
    const Key<Bits> lane_keys = {splat_bits(key.first), splat_bits(key.second)};
    const Bits hash = lane_keys.hash(entries.low_row_bits(), splat_bits(entries.row >> 32));
    const auto kept = at_least(hash, p.threshold);
    entries.store(p.out, kept ? entries.load(p.x) * p.dropout_scale : splat(0));
    if (HAS_MASK) entries.store_flags(p.mask, kept);
  }
};
