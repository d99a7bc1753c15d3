// The disjoint union of square graphs. Its rows are the members' rows in turn, so their sorted edges need only shifting.

// gnnops/_backends/cpu/join.py packs this. Sorted edges are laid out as gnnops/_structure/layout.py describes.
struct Member {
  long long nodes, edges;
  const int *src, *dst;
  const int* sorted[2];  // by target and by source
};

constexpr int HEADER = 4;

static void shift(const int* from, long long count, int by, int* to) {
#pragma omp simd
  for (long long at = 0; at < count; ++at) to[at] = from[at] + by;
}

static void join_sorted(const Member* members, long long count, int direction, long long nodes, long long edges,
                        int* sorted) {
  int* const indptr = sorted + HEADER + nodes;
  int* const indices = indptr + nodes + 1;
  int* const ids = indices + edges;
  __builtin_memset(sorted, 0, (HEADER + nodes) * sizeof(int));
  long long node = 0, edge = 0;
  for (const Member* member = members; member < members + count; ++member) {
    const int* const own_indptr = member->sorted[direction] + HEADER + member->nodes;
    const int* const own_indices = own_indptr + member->nodes + 1;
    shift(own_indptr, member->nodes, edge, indptr + node);
    shift(own_indices, member->edges, node, indices + edge);
    shift(own_indices + member->edges, member->edges, edge, ids + edge);
    node += member->nodes;
    edge += member->edges;
  }
  indptr[node] = edge;
}

// Fills the union's edge list, and each direction of its sorted edges that is not null. `nodes` and `edges` are its own.
extern "C" void join(const Member* members, long long count, long long nodes, long long edges, int* listed,
                     int* by_target, int* by_source) {
  long long node = 0, edge = 0;
  for (const Member* member = members; member < members + count; ++member) {
    shift(member->src, member->edges, node, listed + edge);
    shift(member->dst, member->edges, node, listed + edges + edge);
    node += member->nodes;
    edge += member->edges;
  }
  if (by_target) join_sorted(members, count, 0, nodes, edges, by_target);
  if (by_source) join_sorted(members, count, 1, nodes, edges, by_source);
}
