"""Graphs pickled in each format, from `pickles/write.py`. Version 1's were written by commit 5e1bf50."""

import pickle
from pathlib import Path

import numpy as np
import pytest
import torch

import gnnops
import gnnops.adapters.torch  # tells `torch.load` that a graph is safe

FOLDER = Path(__file__).parent / "pickles"
#: Sources, targets, weights, types and their number.
CONTENTS = {
    "plain": ([0, 1, 2, 0], [1, 2, 0, 2], None, [2, 0, 2, 1], 4),
    "weighted": ([0, 1, 2, 0], [1, 2, 0, 2], [0.5, 2, 3, 4], [2, 0, 2, 1], 4),
    "batched": ([0, 1, 2, 0, 4], [1, 2, 0, 2, 3], [1, 1, 1, 1, 5], [2, 0, 2, 1, 4], 5),
    "clustered": ([1, 2, 0, 2], [0, 1, 2, 0], None, [2, 0, 2, 1], 4),
    "bipartite": ([0, -1, 1], [2, -1, 2], None, [1, 0, 0], 2),
}


def read(name):
    path = FOLDER / name
    return torch.load(path, weights_only=True) if path.suffix == ".pt" else pickle.loads(path.read_bytes())


def listed(x):
    return None if x is None else x.tolist()


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("name", ["numpy_{}.pickle", "torch_{}.pickle", "torch_{}.pt"])
def test_every_version_loads_whole(name, version):
    graphs = read(name.format(version))
    kind, half = (np.ndarray, np.float16) if name.startswith("numpy") else (torch.Tensor, torch.bfloat16)
    for key, (src, dst, weight, *types) in CONTENTS.items():
        graph = graphs[key]
        assert isinstance(graph.src, kind)
        assert [listed(x) for x in (graph.src, graph.dst, graph.weight)] == [src, dst, weight]
        assert [listed(graph.edge_type), graph.num_types] == (types if version == 2 else [None, None])
    assert graphs["weighted"].weight.dtype == half
    assert (listed(graphs["batched"].node_ptr), listed(graphs["batched"].edge_ptr)) == ([0, 3, 5], [0, 4, 5])
    assert (graphs["bipartite"].shape, graphs["bipartite"].strategy) == ((3, 2), "gas")
    assert graphs["clustered"]._structure.edges.natural is not None
    assert gnnops.spmm(graphs["weighted"], np.array([1, 10, 100], np.float32)).tolist() == [300, 0.5, 24]


@pytest.mark.emulate
@pytest.mark.parametrize("version", [1, 2])
def test_every_version_runs_on_the_device_and_is_saved_from_there(version, torch_device):
    moved = read(f"torch_{version}.pt")["weighted"].to(torch_device)
    x = torch.tensor([1.0, 10, 100], device=torch_device)
    for graph in (moved, pickle.loads(pickle.dumps(moved))):
        assert listed(graph.edge_type) == (CONTENTS["weighted"][3] if version == 2 else None)
        assert gnnops.spmm(graph, x).tolist() == [300, 0.5, 24]


def test_a_graph_without_types_is_still_written_as_version_1():
    written = pickle.dumps(read("numpy_1.pickle"))
    assert written.count(b"gnnops.stored") == 1 and b"edge_type" not in written
    graph = read("numpy_2.pickle")["plain"]
    assert [g.__reduce__()[1][0]["version"] for g in (graph.with_types(None), graph)] == [1, 2]


DAMAGE = [
    ({"version": 3}, "has format 3; this gnnops reads 1 to 2"),
    ({"version": "2"}, "has format '2'"),
    ({"src": np.array([0, 1, 2, 0, 5])}, "src holds 5"),
    ({"src": np.array([0, -1, 2, 0, 4])}, "src holds -1"),
    ({"src": np.array([0, 1, 2, -1, 9]), "dst": np.array([1, 2, 0, -1, 3])}, "src holds 9"),
    ({"src": np.zeros(5)}, "src has type float64"),
    ({"src": [0, 1, 2, 0, 4]}, "src is of type list"),
    ({"dst": np.zeros(4, int)}, r"dst has shape \(4,\)"),
    ({"sizes": (5, 2**31)}, r"expected at least 0 and below 2\^31"),
    ({"sizes": (5,)}, "cannot be loaded"),
    ({"strategy": "fast"}, "strategy is 'fast'"),
    ({"weight": np.ones(4)}, r"weight has shape \(4,\)"),
    ({"weight_type": "int8"}, "weight_type is 'int8'"),
    ({"pointers": (np.zeros(3), np.zeros(3))}, "node_ptr has type float64"),
    ({"edge_type": np.array([2, 0, 2, 1, 5])}, "edge_type holds 5"),
    ({"edge_type": np.array([2, 0, 2, 1])}, r"edge_type has shape \(4,\)"),
    ({"edge_type": None}, "edge_type is of type NoneType"),
    ({"num_types": -1}, "num_types is -1"),
]


@pytest.mark.parametrize("name", ["numpy_2.pickle", "torch_2.pt"])
def test_a_damaged_graph_is_refused(name):
    load, (saved, *rest) = read(name)["batched"].__reduce__()
    for damage, message in DAMAGE:
        with pytest.raises(ValueError, match=message):
            load(saved | damage, *rest)
    for key in saved.keys() - {"library", "device"}:
        with pytest.raises(ValueError, match="the pickled graph"):
            load({other: value for other, value in saved.items() if other != key}, *rest)
