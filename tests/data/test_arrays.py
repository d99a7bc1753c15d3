""".npz files, folders of .npy files, and Reddit."""

import io
import tracemalloc

import numpy as np
import pytest
import scipy.sparse

from gnnops.data import load
from tests.data.helpers import edges, refusal, write, write_zip

PAIRS = np.array([[0, 1], [1, 2], [3, 1]])
EDGES = [(0, 1), (1, 2), (3, 1)]


def save_folder(path, **arrays):
    path.mkdir()
    for name, array in arrays.items():
        np.save(path / name, array)


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed, save_folder])
@pytest.mark.parametrize(
    "arrays",
    [
        {"edges": PAIRS},
        {"edge_index": PAIRS.T},
        {"edges": PAIRS.T.astype(">u2")},
        {"edge_index": PAIRS.astype(float)},
        {"src": PAIRS[:, 0], "dst": PAIRS[:, 1]},
    ],
)
def test_usual_names(save, arrays, tmp_path):
    x = np.asfortranarray(np.arange(10, dtype=np.float16).reshape(5, 2))
    split = {"train_mask": np.arange(5) < 2, "valid_idx": [3], "test_mask": [0, 0, 1, 0, 1]}
    save(tmp_path / "g.npz", **arrays, **split, x=x, y=[[4], [2], [-1], [2], [4]], edge_weight=[1, 2, 3])
    data = load(tmp_path / "g.npz")
    assert (edges(data), data.num_nodes, data.weight.tolist()) == (EDGES, 5, [1, 2, 3])
    np.testing.assert_array_equal(data.features, x, strict=True)
    assert (data.labels.tolist(), data.class_names) == ([1, 0, -1, 0, 1], (2, 4))
    assert (data.train.tolist(), data.val.tolist(), data.test.tolist()) == ([0, 1], [3], [2, 4])


def test_the_name_settles_two_edges(tmp_path):
    for name, expected in (("edges", [(0, 1), (2, 3)]), ("edge_index", [(0, 2), (1, 3)])):
        np.save(tmp_path / name, [[0, 1], [2, 3]])
        assert edges(load(tmp_path / f"{name}.npy")) == expected
    np.save(tmp_path / "g", [[0, 1], [2, 3]])
    refusal("ambiguous", tmp_path / "g.npy")


@pytest.mark.parametrize("layout", ["coo", "csr", "csc"])
def test_a_scipy_matrix_has_targets_as_rows(layout, tmp_path):
    matrix = scipy.sparse.coo_array(([2.0, 3.0], ([0, 2], [1, 0])), shape=(4, 4))
    scipy.sparse.save_npz(tmp_path / "g.npz", matrix.asformat(layout))
    data = load(tmp_path / "g.npz")
    assert (data.num_nodes, dict(zip(edges(data), data.weight))) == (4, {(1, 0): 2, (0, 2): 3})


def test_sparse_edges_and_features_in_one_file(tmp_path):
    matrices = {"adj": scipy.sparse.csr_array([[0, 0], [1, 0]]), "attr": scipy.sparse.csr_array([[0, 2, 0], [1, 0, 3]])}
    parts = ("data", "indices", "indptr", "shape")
    np.savez(tmp_path / "g", **{f"{name}_{part}": getattr(m, part) for name, m in matrices.items() for part in parts})
    data = load(tmp_path / "g.npz")
    assert (edges(data), data.features.toarray().tolist()) == ([(0, 1)], [[0, 2, 0], [1, 0, 3]])


@pytest.mark.parametrize(
    ("y", "expected"),
    [
        (["b", "a", "", "b"], [1, 0, -1, 1]),
        ([[0, 1], [1, 0], [0, 0], [0, 1]], [1, 0, -1, 1]),
        ([1.0, 0.0, np.nan, 1.0], [1, 0, -1, 1]),
        ([0.5, 0.0, 2.0, 1.0], [0.5, 0.0, 2.0, 1.0]),
        ([[1, 1], [1, 0], [0, 0], [0, 1]], np.array([[1, 1], [1, 0], [0, 0], [0, 1]], np.float32)),
    ],
)
def test_kinds_of_label(y, expected, tmp_path):
    np.savez(tmp_path / "g", edges=PAIRS, labels=y)
    np.testing.assert_array_equal(load(tmp_path / "g.npz").labels, np.array(expected), strict=True)


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"edges": np.array([{}], object)}, "never loaded"),
        ({"edges": -PAIRS}, "found -1"),
        ({"edges": PAIRS + 2**32}, "found 4294967296"),
        ({"edges": PAIRS / 2}, "found 0.5"),
        ({"edges": np.zeros((3, 3))}, "shape"),
        ({"edges": PAIRS, "edge_index": PAIRS.T}, "both"),
        ({"src": [0, 1], "dst": [1]}, "one shape"),
        ({"edges": PAIRS, "x": np.zeros((3, 1))}, "names node 3"),
        ({"edges": PAIRS, "x": np.zeros((4, 1)), "y": [0] * 5}, "features 4, labels 5"),
        ({"edges": PAIRS, "x": [[0], [1], [np.nan], [0]]}, "row 2"),
        ({"edges": PAIRS, "train_idx": [4]}, "numbers of the 4 nodes"),
        ({"edges": PAIRS, "weight": [1]}, "each of 3 edges"),
        ({"edges": PAIRS, "num_nodes": 2**31 - 1}, "past the limit"),
        ({"edges": PAIRS, "num_nodes": 2**40}, "the limit is"),
        ({"shape": [2, 2], "data": [1], "indices": [2], "indptr": [0, 1, 1]}, "not a valid sparse matrix"),
        ({"shape": [2, 2], "data": [1], "indices": [1], "indptr": [0, 9, 1]}, "not a valid sparse matrix"),
        ({"shape": [2, 2], "data": ["a"], "indices": [1], "indptr": [0, 1, 1]}, "matrix of numbers"),
        ({"things": PAIRS}, "found no edges.*things"),
    ],
)
def test_refusals(arrays, cause, tmp_path):
    np.savez(tmp_path / "g", **arrays)
    assert "g.npz" in refusal(cause, tmp_path / "g.npz").file


def test_a_header_that_lies_about_its_size(tmp_path):
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": "<i8", "fortran_order": False, "shape": (2, 10**11)})
    refusal("but holds 0", write(tmp_path, "edges.npy", header.getvalue()))
    refusal("past the limit", write_zip(tmp_path / "g.npz", {"edges.npy": header.getvalue()}))


def test_large_members_are_not_copied_needlessly(tmp_path, monkeypatch):
    monkeypatch.setattr("gnnops.data._io.npy.CHUNK", 1 << 14)
    monkeypatch.setattr("gnnops.data._io.npy.LARGE", 1 << 20)
    rng = np.random.default_rng(0)
    edge_index, x = rng.integers(0, 20_000, (2, 500_000)), rng.random((20_000, 64), np.float32)
    np.savez(tmp_path / "g", edge_index=edge_index, x=x)
    tracemalloc.start()
    data = load(tmp_path / "g.npz")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 0.65 * edge_index.nbytes  # The int32 result is half.
    assert isinstance(data.features, np.memmap)
    np.testing.assert_array_equal(data.features, x)
    np.testing.assert_array_equal([data.src, data.dst], edge_index)


def write_reddit(folder):
    folder.mkdir()
    graph = scipy.sparse.coo_matrix((np.ones(4, np.int64), ([0, 1, 1, 3], [1, 0, 3, 1])), shape=(4, 4))
    scipy.sparse.save_npz(folder / "reddit_graph.npz", graph)
    table = {"node_types": [1, 3, 1, 2], "label": [0, 1, 2, 1], "node_ids": np.arange(4)}
    np.savez(folder / "reddit_data.npz", feature=np.arange(8.0).reshape(4, 2), **table)
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize("path", ["r", "r/reddit_data.npz", "r/reddit_graph.npz", "r.zip"])
def test_reddit(path, tmp_path):
    write_zip(tmp_path / "r.zip", write_reddit(tmp_path / "r"))
    data = load(tmp_path / path)
    assert (sorted(edges(data)), data.weight) == ([(0, 1), (1, 0), (1, 3), (3, 1)], None)
    np.testing.assert_array_equal(data.features, np.arange(8, dtype=np.float32).reshape(4, 2), strict=True)
    assert data.labels.tolist() == [0, 1, 2, 1]
    assert (data.train.tolist(), data.val.tolist(), data.test.tolist()) == ([0, 2], [3], [1])
