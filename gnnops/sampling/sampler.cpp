// The sampler's loops. They are serial and keep no state, so threads and forked workers may share a sampler.
// The caller allocates every buffer. _numpy.py gives the same results without a compiler.
#include <algorithm>
#include <cstdint>

namespace {

// The finaliser of SplitMix64.
inline uint64_t mix(uint64_t z) {
    z += 0x9E3779B97F4A7C15ull;
    z = (z ^ (z >> 30)) * 0xBF58476D1CE4E5B9ull;
    z = (z ^ (z >> 27)) * 0x94D049BB133111EBull;
    return z ^ (z >> 31);
}

// Sorts distinct places in a row. A few are ranked without a branch, which would often be mispredicted.
void sort_places(int64_t* places, int64_t count) {
    constexpr int FEW = 16;
    if (count > FEW) return std::sort(places, places + count);
    int32_t old[FEW] = {}, ranks[FEW] = {};
    std::copy(places, places + count, old);
    for (int64_t other = 0; other < count; ++other)
        for (int k = 0; k < FEW; ++k) ranks[k] += old[other] < old[k];
    for (int64_t k = 0; k < count; ++k) places[ranks[k]] = old[k];
}

}  // namespace

extern "C" {

// Stable counting sort by target. `indptr` arrives zeroed, with num_nodes + 2 entries.
void group_edges(const int32_t* src, const int32_t* dst, int64_t num_edges, int64_t num_nodes,
                 int64_t* indptr, int32_t* indices, int32_t* edge_ids) {
    for (int64_t e = 0; e < num_edges; ++e) ++indptr[int64_t(dst[e]) + 2];
    for (int64_t i = 2; i < num_nodes + 2; ++i) indptr[i] += indptr[i - 1];
    // indptr[i + 1] is row i's cursor, and so ends as the start of row i + 1.
    for (int64_t e = 0; e < num_edges; ++e) {
        const int64_t slot = indptr[int64_t(dst[e]) + 1]++;
        indices[slot] = src[e];
        edge_ids[slot] = int32_t(e);
    }
}

// Writes counts[i] distinct slots of each target's row, ascending. Floyd's method costs nothing for the
// edges that it leaves out, which matters at hubs. `taken` is zeroed and as long as the longest row.
void choose_slots(const int64_t* indptr, const int64_t* targets, const int64_t* counts, int64_t num_targets,
                  uint64_t key, uint8_t* taken, int64_t* slots) {
    for (int64_t i = 0; i < num_targets; slots += counts[i++]) {
        const int64_t start = indptr[targets[i]], degree = indptr[targets[i] + 1] - start, count = counts[i];
        if (count == degree) {
            for (int64_t k = 0; k < count; ++k) slots[k] = start + k;
            continue;
        }
        const uint64_t stream = mix(key + uint64_t(targets[i]));
        for (int64_t k = 0; k < count; ++k) {
            const int64_t last = degree - count + k;
            const int64_t drawn = int64_t(mix(stream + uint64_t(k)) % uint64_t(last + 1));
            slots[k] = taken[drawn] ? last : drawn;
            taken[slots[k]] = 1;
        }
        sort_places(slots, count);
        for (int64_t k = 0; k < count; ++k) {
            taken[slots[k]] = 0;
            slots[k] += start;
        }
    }
}

// Numbers ids by first appearance and returns how many are distinct. `table` is a zeroed hash table whose
// size is a power of two above `count`; an entry holds a new number plus one.
int64_t renumber(const int64_t* ids, int64_t count, int32_t* table, int64_t table_size, int64_t* distinct,
                 int32_t* local) {
    int32_t found = 0;
    if (std::all_of(ids, ids + count, [&](uint64_t id) { return id < uint64_t(table_size); })) {  // no hash is needed
        for (int64_t i = 0; i < count; ++i) {
            const int32_t old = table[ids[i]], is_new = !old;
            distinct[found] = ids[i];
            found += is_new;
            local[i] = (table[ids[i]] = old + is_new * found) - 1;
        }
        return found;
    }
    for (int64_t i = 0; i < count; ++i) {
        uint64_t at = mix(uint64_t(ids[i])) & uint64_t(table_size - 1);
        while (table[at] && distinct[table[at] - 1] != ids[i]) at = (at + 1) & uint64_t(table_size - 1);
        if (!table[at]) {
            distinct[found] = ids[i];
            table[at] = ++found;
        }
        local[i] = table[at] - 1;
    }
    return found;
}

}  // extern "C"
