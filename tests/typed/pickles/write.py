"""Writes the pickled graphs in this folder: `python write.py VERSION`, with the gnnops that introduced VERSION."""

import pickle
import sys
from pathlib import Path

import numpy as np
import torch

from gnnops import Graph

version, folder = int(sys.argv[1]), Path(__file__).parent


def typed(graph, edge_type, count):
    return graph if version == 1 else graph.with_types(edge_type, count)


def graphs(array, half):
    plain = typed(Graph(array([0, 1, 2, 0]), array([1, 2, 0, 2])), [2, 0, 2, 1], 4)
    bipartite = Graph(array([0, 4, 1]), array([2, 0, 2]), (2, 3), strategy="gas", validate=False)
    return {
        "plain": plain,
        "weighted": plain.with_weight(half(array([0.5, 2.0, 3.0, 4.0]))),
        "batched": Graph.batch([plain, typed(Graph(array([1]), array([0]), weight=array([5.0])), [4], 5)]),
        "clustered": plain.reverse().clustered(),
        "bipartite": typed(bipartite, [1, 1, 0], 2),
    }


from_numpy, from_torch = graphs(np.array, lambda x: x.astype("float16")), graphs(torch.tensor, torch.Tensor.bfloat16)
(folder / f"numpy_{version}.pickle").write_bytes(pickle.dumps(from_numpy))
(folder / f"torch_{version}.pickle").write_bytes(pickle.dumps(from_torch))
torch.save(from_torch, folder / f"torch_{version}.pt")
