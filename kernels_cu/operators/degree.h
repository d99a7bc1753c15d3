// count[i] = the length of row i.
template <class At>
struct Degree : Pass<At> {
  using typename Pass<At>::State;

  INLINE int own(int) const { return 0; }
  INLINE void finish(State&, int, int row, int count) const { this->p.count[row] = count; }
};

#ifdef ATOMICS
// The same from unsorted edges.
template <class At>
struct ScatterDegree : Pass<At> {
  using typename Pass<At>::State;

  INLINE int own(int row) const { return row; }
  INLINE int fetch(At, Link) const { return 0; }
  INLINE void take(State&, int row, int) const { atomicAdd(this->p.count + row, 1); }
};
#endif
