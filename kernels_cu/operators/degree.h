// count[i] = the length of row i.
template <class At>
struct Degree : Pass<At> {
  static constexpr bool WALKS = false;
  using typename Pass<At>::State;

  INLINE int own(int) const { return 0; }
  INLINE void finish(State&, int, int row, int count) const { this->p.count[row] = count; }
};
