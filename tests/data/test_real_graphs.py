"""Every real data set, against the counts in SOURCES.md and against independent readers."""

import functools
import gzip
import lzma
import pickle
import sys
import warnings

import numpy as np
import pytest
import scipy.io
import scipy.sparse

from gnnops.data import load
from tests.data.helpers import edges
from tests.datasets import data_path

# Path, graphs, nodes, directed edges as loaded, distinct pairs without loops, and their largest degree.
COUNTS = [
    ("planetoid/ind.cora", 1, 2708, 10_556, 5278, 168),
    ("planetoid/ind.citeseer", 1, 3327, 9104, 4552, 99),
    ("planetoid/ind.pubmed", 1, 19_717, 88_648, 44_324, 171),
    ("tu/MUTAG.zip", 188, 3371, 7442, 3721, 4),
    ("tu/PROTEINS.zip", 1113, 43_471, 162_088, 81_044, 25),
    ("tu/IMDB-BINARY.zip", 1000, 19_773, 386_124 - 193_062, 96_531, 135),
    ("graphs/ogbl_ddi", 1, 4267, 1_067_911, 1_067_911, 2234),
    ("graphs/soc-Slashdot0902.txt.gz", 1, 82_168, 948_464, 504_230, 2552),
    ("graphs/tolokers.npz", 1, 11_758, 519_000, 519_000, 2138),
    ("graphs/git_edges.csv.gz", 1, 37_700, 289_003, 289_003, 9458),
    ("formats/cora.cites", 1, 2708, 5429, 5278, 168),
    ("formats/ca-GrQc.txt", 1, 5242, 28_980, 14_484, 81),
    ("formats/chameleon_edges.csv", 1, 2277, 36_101, 31_371, 732),
    ("formats/karate.mtx", 1, 34, 2 * 78, 78, 17),
    ("formats/netscience.mtx", 1, 1589, 2 * 2742, 2742, 34),
    ("formats/ogbg_molesol", 1128, 14_991, 15_428, 15_428, 4),
]


@functools.cache
def real(path):
    return load(data_path(path), undirected=False)


def adjacency(data):
    values = np.ones(data.num_edges) if data.weight is None else data.weight
    return scipy.sparse.csr_array((values, (data.dst, data.src)), shape=(data.num_nodes,) * 2)


@pytest.mark.parametrize(("path", "graphs", "nodes", "rows", "pairs", "degree"), COUNTS)
def test_counts(path, graphs, nodes, rows, pairs, degree):
    data = real(path)
    assert (data.num_graphs, data.num_nodes, data.num_edges) == (graphs, nodes, rows)
    matrix = adjacency(data)
    upper = scipy.sparse.triu(matrix + matrix.T, 1)
    assert upper.nnz == pairs
    assert np.bincount(np.concatenate([upper.row, upper.col])).max() == degree


@pytest.mark.parametrize(
    ("path", "loops", "pairs"),
    [("cora.cites", 0, 5278), ("ca-GrQc.txt", 12, 14_484), ("chameleon_edges.csv", 50, 31_371)],
)
def test_undirected_has_each_pair_both_ways_and_each_loop_once(path, loops, pairs):
    listed = edges(real(f"formats/{path}"))
    data = load(data_path(f"formats/{path}"), undirected=True)
    assert data.num_edges == 2 * pairs + loops
    assert set(edges(data)) == {*listed, *((b, a) for a, b in listed)}


@pytest.mark.parametrize("path", ["formats/cora.cites", "formats/ca-GrQc.txt"])
def test_edge_lists_keep_their_ids_and_order(path):
    assert edges(real(path)) == list(map(tuple, np.loadtxt(data_path(path), int).tolist()))


@pytest.mark.parametrize("name", ["karate", "netscience", "west0067"])
def test_matrix_market_aggregates_as_scipy_multiplies(name):
    path = f"formats/{name}.mtx"
    np.testing.assert_array_equal(adjacency(real(path)).toarray(), scipy.io.mmread(data_path(path)).toarray())


def test_west0067_has_six_entries_in_its_longest_row():
    data = real("formats/west0067.mtx")
    assert (data.num_nodes, data.num_edges, np.bincount(data.dst).max()) == (67, 294, 6)


def unpickle(name, part):
    with warnings.catch_warnings(action="ignore"):
        return pickle.loads(data_path(f"planetoid/ind.{name}.{part}").read_bytes(), encoding="latin1")


@pytest.mark.parametrize(
    ("name", "width", "classes", "train", "gaps"),
    [("cora", 1433, 7, 140, 0), ("citeseer", 3703, 6, 120, 15), ("pubmed", 500, 3, 60, 0)],
)
def test_planetoid_rows_land_on_their_nodes(name, width, classes, train, gaps):
    data = real(f"planetoid/ind.{name}")
    assert (data.features.shape[1], data.num_classes, data.features.dtype) == (width, classes, np.float32)
    test = np.loadtxt(data_path(f"planetoid/ind.{name}.test.index"), int)
    np.testing.assert_array_equal(data.train, np.arange(train))
    np.testing.assert_array_equal(data.val, np.arange(train, train + 500))
    np.testing.assert_array_equal(data.test, np.sort(test))
    for nodes, x, y in ((data.train, "x", "y"), (test, "tx", "ty")):
        rows = unpickle(name, x).toarray().astype(np.float64)
        np.testing.assert_allclose(data.features[nodes].toarray(), rows / rows.sum(1)[:, None], atol=2e-6)
        np.testing.assert_array_equal(data.labels[nodes], unpickle(name, y).argmax(1))
    unlabelled = data.labels == -1
    assert unlabelled.sum() == gaps
    np.testing.assert_allclose(data.features.sum(1), ~unlabelled, atol=1e-5)
    listed = {(a, b) for a, targets in unpickle(name, "graph").items() for b in targets if a != b}
    assert set(edges(data)) == listed


def test_pubmed_takes_its_other_rows_from_the_stand_in():
    with lzma.open(data_path("planetoid/pubmed.feature.xz")) as stream:
        row = np.loadtxt(stream, skiprows=1000, max_rows=1)
    found = real("planetoid/ind.pubmed").features[[1000]].toarray()[0]
    np.testing.assert_allclose(found, row / row.sum(), rtol=1e-5)


@pytest.mark.parametrize("path", ["planetoid/ind.cora.test.index", "planetoid/ind.cora.x", "planetoid/IND.Cora"])
def test_any_planetoid_file_names_the_set(path):
    assert edges(real(path)) == edges(real("planetoid/ind.cora"))


def test_tu_labels_and_features():
    mutag, proteins, imdb = (real(f"tu/{name}.zip") for name in ("MUTAG", "PROTEINS", "IMDB-BINARY"))
    assert (mutag.class_names, proteins.class_names, imdb.class_names) == ((-1, 1), (1, 2), None)
    assert np.bincount(mutag.labels).tolist() == [63, 125]
    assert (mutag.features.shape, mutag.edge_features.shape) == ((3371, 7), (7442, 4))
    assert (mutag.features.sum(1) == 1).all()
    assert proteins.features.shape == (43_471, 3)
    assert (np.bincount(proteins.dst, minlength=proteins.num_nodes) == 0).sum() == 5
    assert imdb.features is None


def test_tolokers_has_ten_splits():
    path = data_path("graphs/tolokers.npz")
    data = load(path, split=3)
    with np.load(path) as arrays:
        np.testing.assert_array_equal(np.stack([data.src, data.dst], 1), arrays["edges"])
        np.testing.assert_array_equal(data.features, arrays["node_features"])
        np.testing.assert_array_equal(data.labels, arrays["node_labels"])
        np.testing.assert_array_equal(data.val, np.flatnonzero(arrays["val_masks"][3]))


@pytest.mark.parametrize("suffix", ["", "/raw", "/raw/edge.csv.gz"])
def test_molesol_has_local_ids_float_targets_and_a_split(suffix):
    data = real("formats/ogbg_molesol" + suffix)
    assert (data.name, len(data.train), len(data.val), len(data.test)) == ("ogbg_molesol", 902, 113, 113)
    assert (np.diff(data.edge_ptr) == 0).sum() == 1
    with gzip.open(data_path("formats/ogbg_molesol/raw/edge.csv.gz")) as stream:
        local = np.loadtxt(stream, int, delimiter=",")
    first_node = np.repeat(data.node_ptr[:-1], np.diff(data.edge_ptr))
    np.testing.assert_array_equal(np.stack([data.src, data.dst], 1), local + first_node[:, None])
    np.testing.assert_allclose(data.labels[:3], [-0.77, -3.3, -2.06], rtol=1e-6)
    assert (data.features.shape, data.edge_features.shape) == ((14_991, 9), (15_428, 3))


def test_an_undirected_collection_stays_grouped_by_graph():
    listed = real("formats/ogbg_molesol")
    data = load(data_path("formats/ogbg_molesol"))
    assert data.options == {"undirected": True}
    np.testing.assert_array_equal(data.edge_ptr, 2 * listed.edge_ptr)
    owner = np.repeat(np.arange(data.num_graphs), np.diff(data.node_ptr))
    np.testing.assert_array_equal(owner[data.dst], np.repeat(np.arange(1128), np.diff(data.edge_ptr)))
    bonds = dict(zip(edges(data), data.edge_features.tolist()))
    for (a, b), bond in zip(edges(listed), listed.edge_features.tolist()):
        assert bonds[a, b] == bonds[b, a] == bond


@pytest.mark.parametrize(("name", "nodes"), [("CORA", 2708), ("citeseer", 3327), ("mutag", 3371)])
def test_known_names_are_found_under_the_root(name, nodes, monkeypatch):
    monkeypatch.setattr("gnnops.data._download._download", lambda *_: pytest.fail("tried to download"))
    assert load(name, root=data_path()).num_nodes == nodes


def test_karate_is_the_matrix_market_graph_with_a_fixed_split():
    data = load("Karate")
    assert (adjacency(data) != adjacency(real("formats/karate.mtx"))).nnz == 0
    np.testing.assert_array_equal(data.features, np.eye(34))
    assert data.class_names == ("Mr. Hi", "Officer")
    assert sorted([*data.train, *data.val, *data.test]) == list(range(34))
    assert np.bincount(data.labels[data.train]).tolist() == [4, 4]
    np.testing.assert_array_equal(data.train, load("karate").train)


def test_karate_planetoid_and_arrays_need_no_chardet(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "chardet", None)
    np.savez(tmp_path / "g.npz", src=[0], dst=[1])
    sources = ["karate", data_path("planetoid/ind.cora"), tmp_path / "g.npz"]
    assert [load(source).num_nodes for source in sources] == [34, 2708, 2]
