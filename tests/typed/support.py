"""Typed graphs with awkward relations, and R-GCN as a loop over them in NumPy or JAX."""

import numpy as np

NUM_SRC, NUM_DST, TYPES = 9, 7, 5


def typed_edges(count=60, num_src=NUM_SRC, num_dst=NUM_DST, seed=0):
    """Sources, targets and types, with duplicates. Type 1 and the last target have no edge."""
    rng = np.random.default_rng(seed)
    return rng.integers(num_src, size=count), rng.integers(num_dst - 1, size=count), rng.choice([0, 0, 2, 3, 4], count)


def dense_means(src, dst, edge_type, num_src=NUM_SRC, num_dst=NUM_DST):
    """`[TYPES, num_dst, num_src]`: one adjacency matrix for each type, with rows that sum to 1 or 0."""
    counts = np.zeros((TYPES, num_dst, num_src))
    np.add.at(counts, (edge_type, dst, src), 1)
    return counts / np.maximum(counts.sum(2, keepdims=True), 1)


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape)
