"""Zachary's karate club, which comes with networkx and so needs no download."""

import numpy as np

from .._dataset import Dataset
from .._labels import classes

_PER_CLUB = 4


def read_karate() -> Dataset:
    """Identity features, the club as the label, and four members of each club to train and to validate."""
    try:
        import networkx
    except ImportError as error:
        raise ImportError("the karate club graph needs networkx: pip install networkx") from error

    graph = networkx.karate_club_graph()
    src, dst = np.array(sorted(graph.to_directed().edges), np.int32).T.copy()
    targets = classes(np.array([graph.nodes[node]["club"] for node in range(len(graph))]))
    # RandomState's stream is frozen, so the split is the same under every NumPy.
    order = np.random.RandomState(0).permutation(len(graph))
    clubs = [np.split(order[targets["labels"][order] == c], [_PER_CLUB, 2 * _PER_CLUB]) for c in (0, 1)]
    train, val, test = (np.sort(np.concatenate(part)) for part in zip(*clubs))
    features = np.eye(len(graph), dtype=np.float32)
    return Dataset(
        "karate", src, dst, len(graph), features=features, train=train, val=val, test=test, published=True, **targets
    )
