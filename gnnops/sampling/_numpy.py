"""The sampler's loops in NumPy, for hosts with no compiler. Results equal those of sampler.cpp."""

import numpy as np


def mix(z: np.ndarray) -> np.ndarray:
    """The finaliser of SplitMix64, on an array of uint64."""
    z = z + np.uint64(0x9E3779B97F4A7C15)
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return z ^ (z >> np.uint64(31))


def ranges(starts: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """`arange(start, start + count)` for each pair, joined."""
    return np.repeat(starts - (np.cumsum(counts) - counts), counts) + np.arange(counts.sum())


class NumpyLoops:
    def group_edges(self, src: np.ndarray, dst: np.ndarray, num_nodes: int) -> tuple[np.ndarray, ...]:
        order = np.argsort(dst, kind="stable")
        indptr = np.concatenate([[0], np.cumsum(np.bincount(dst, minlength=num_nodes))])
        return indptr, src[order], order.astype(np.int32)

    def choose_slots(self, indptr: np.ndarray, targets: np.ndarray, counts: np.ndarray, key: int) -> np.ndarray:
        starts, degree = indptr[targets], indptr[targets + 1] - indptr[targets]
        slots = ranges(starts, counts)
        cut = counts < degree
        if cut.any():
            fanout = int(counts[cut][0])
            stream = mix(targets[cut].astype(np.uint64) + np.uint64(key))
            chosen = np.empty((len(stream), fanout), np.int64)
            for k in range(fanout):
                last = degree[cut] - fanout + k
                drawn = (mix(stream + np.uint64(k)) % (last + 1).astype(np.uint64)).astype(np.int64)
                chosen[:, k] = np.where((chosen[:, :k] == drawn[:, None]).any(axis=1), last, drawn)
            slots[np.repeat(cut, counts)] = (np.sort(chosen, axis=1) + starts[cut, None]).ravel()
        return slots

    def renumber(self, ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        distinct, first, inverse = np.unique(ids, return_index=True, return_inverse=True)
        order = np.argsort(first)
        return distinct[order], np.argsort(order).astype(np.int32)[inverse]
