"""Small TU, OGB, Matrix Market and Planetoid sets, whole and damaged; limits; and `load`'s arguments."""

import collections
import gzip
import os
import pickle
import random
import tracemalloc

import numpy as np
import pytest
import scipy.io
import scipy.sparse

from gnnops.data import DataError, load
from tests.data.helpers import TINY_TU, edges, refusal, write, write_all, write_zip

TINY_OGB = {
    "raw/edge.csv": "0,1\n1,2\n",
    "raw/num-node-list.csv": "4\n",
    "raw/num-edge-list.csv": "2\n",
    "raw/node-feat.csv": "1,2\n3,4\n5,6\n7,8.5\n",
    "raw/node-label.csv": '1.0\nnan\n0.0\n""\n',
    "split/time/train.csv": "0\n",
    "split/time/valid.csv": "2\n",
    "split/time/test.csv": "1\n3\n",
}
BANNER = "%%MatrixMarket matrix coordinate real general\n"


def tiny_planetoid(name="tiny"):
    x = scipy.sparse.csr_matrix(np.array([[1, 1], [0, 2], [3, 1]], np.float32))
    y = np.eye(2, dtype=np.int32)[[0, 1, 1]]
    graph = collections.defaultdict(list, {0: [1, 1, 0], 1: [0], 2: [], 3: [2]})
    parts = {"x": x[:1], "allx": x[:2], "tx": x[2:], "y": y[:1], "ally": y[:2], "ty": y[2:], "graph": graph}
    files = {f"ind.{name}.{part}": pickle.dumps(value, 4) for part, value in parts.items()}
    return {**files, f"ind.{name}.test.index": b"3\n"}


@pytest.mark.parametrize("path", ["T", "T/T_A.txt", "T/T_graph_labels.txt", "T.zip"])
def test_tu(path, tmp_path):
    files = {**TINY_TU, "T_A.txt": "3, 4\n1, 2\n1, 2\n4, 5\n", "T_edge_labels.txt": "0\n1\n1\n0\n"}
    write_all(tmp_path / "T", files)
    write_zip(tmp_path / "T.zip", {f"T//{name}": text for name, text in files.items()})
    data = load(tmp_path / path)
    assert edges(data) == [(1, 2), (3, 4), (4, 5)]
    assert (data.node_ptr.tolist(), data.edge_ptr.tolist()) == ([0, 2, 5], [0, 1, 3])
    assert (data.labels.tolist(), data.class_names) == ([1, 0], (-1, 1))
    np.testing.assert_array_equal(data.features, np.eye(3)[[0, 1, 1, 0, 2]])
    np.testing.assert_array_equal(data.edge_features, np.eye(2)[[1, 0, 0]])


def test_tu_attributes_join_the_labels_on_request(tmp_path):
    write_all(tmp_path, {**TINY_TU, "T_node_attributes.txt": "0.5\n1\n2\n3\n4\n"})
    assert load(tmp_path).features[0].tolist() == [1, 0, 0]
    assert load(tmp_path, attributes=True).features[0].tolist() == [0.5, 1, 0, 0]
    (tmp_path / "T_node_labels.txt").unlink()
    assert load(tmp_path).features[0].tolist() == [0.5]


def test_ogb_with_node_labels_and_two_splits(tmp_path):
    write_all(tmp_path, {**TINY_OGB, "split/other/train.csv": "3\n"})
    refusal("the splits are other, time", tmp_path)
    data = load(tmp_path, split="time")
    assert (edges(data), data.num_nodes, data.node_ptr) == ([(0, 1), (1, 2)], 4, None)
    assert (data.labels.tolist(), data.features[3].tolist()) == ([1, -1, 0, -1], [7, 8.5])
    assert (data.train.tolist(), data.val.tolist(), data.test.tolist()) == ([0], [2], [1, 3])


@pytest.mark.parametrize(
    ("here", "path"), [("", "set/raw"), ("set", "raw/edge.csv"), ("set/raw", "."), ("", "set.zip")]
)
def test_any_part_of_an_ogb_set_stands_for_it(here, path, tmp_path, monkeypatch):
    write_all(tmp_path / "set", TINY_OGB)
    write_zip(tmp_path / "set.zip", TINY_OGB)
    monkeypatch.chdir(tmp_path / here)
    data = load(path)
    assert (data.name, data.test.tolist()) == ("set", [1, 3])


def test_ogb_labels_that_end_in_a_separator(tmp_path):
    write_all(tmp_path, {**TINY_OGB, "raw/node-label.csv": "1,\n0,\n,\n1,\n"})
    assert load(tmp_path).labels.tolist() == [1, 0, -1, 1]


def test_ogb_targets_with_gaps(tmp_path):
    counts = {"num-node-list.csv": "2\n1\n1\n", "num-edge-list.csv": "1\n0\n0\n"}
    write_all(tmp_path, {**counts, "edge.csv": "0,1\n", "graph-label.csv": ",1,1\n,,\n0,1,\n"})
    np.testing.assert_array_equal(load(tmp_path).labels, [[np.nan, 1, 1], [np.nan] * 3, [0, 1, np.nan]])


@pytest.mark.parametrize(
    ("name", "text", "line", "cause"),
    [
        ("T_A.txt", "1, 2\n\n0, 1\n", 3, "from 1 to 5, found '0, 1'"),
        ("T_A.txt", "1, 2\n2, 3\n", 2, "within one graph"),
        ("T_A.txt", "1, 2\n2\n", 2, "expected 2 numbers"),
        ("T_A.txt", "1, 2\n#REF!, 1\n", 2, "#REF!"),
        ("T_A.txt", "1, 2.5\n", 1, "whole number"),
        ("T_A.txt", "", None, "no edges"),
        ("T_graph_indicator.txt", "1\n1\n2\n2\n9999999999\n", 5, "steps of 1"),
        ("T_graph_labels.txt", "1\n1\n1\n", 3, "expected 2 rows"),
        ("T_node_labels.txt", "1\n", None, "expected 5 rows"),
        ("raw/edge.csv", "0,1\n1,4\n", 2, "size of the graph"),
        ("raw/num-node-list.csv", "2000000000\n", None, "past the limit"),
        ("raw/num-node-list.csv", "-4\n", 1, "a count"),
        ("raw/node-feat.csv", '1,2\n3,4\n5,6\n7,"8,5"\n', 4, "'8,5'"),
        ("raw/node-feat.csv", "1,5;2\n3,5;4\n5,5;6\n7,5;8\n", 1, "'1,5'"),
        ("split/time/test.csv", "1\n4\n", 2, "from 0 to 3"),
    ],
)
def test_damaged_sets(name, text, line, cause, tmp_path):
    write_all(tmp_path, {**(TINY_TU if name in TINY_TU else TINY_OGB), name: text})
    error = refusal(cause, tmp_path)
    assert (error.file, error.line) == (str(tmp_path / name), line)


@pytest.mark.parametrize("dense", [False, True])
@pytest.mark.parametrize(("symmetry", "sign"), [("general", 0), ("symmetric", 1), ("skew-symmetric", -1)])
def test_matrix_market_as_scipy_writes_it(dense, symmetry, sign, tmp_path):
    lower = np.array([[1.5, 0, 0], [2, 0, 0], [0, -3, 4]])
    matrix = lower + sign * lower.T
    scipy.io.mmwrite(tmp_path / "m.mtx", matrix if dense else scipy.sparse.coo_array(matrix), symmetry=symmetry)
    data = load(tmp_path / "m.mtx")
    found = np.zeros((3, 3))
    np.add.at(found, (data.dst, data.src), data.weight)
    np.testing.assert_array_equal(found, matrix)


@pytest.mark.parametrize(
    ("text", "line", "cause"),
    [
        ("2 2 1\n1 2 1\n", 1, "expected a first line"),
        (BANNER.replace("real", "complex") + "2 2 0\n", 1, "complex"),
        (BANNER + "% c\n2 3 0\n", 3, "square"),
        (BANNER.replace("general", "symmetric") + "2 3 0\n", 2, "must be square"),
        (BANNER + "2 2\n", 2, "rows, columns and entries"),
        (BANNER + "2 2 2\n1 2 1\n", None, "expected 2 rows of numbers, found 1"),
        (BANNER + "2 2 2\n1 2 1\n% c\n0 1 1\n", 5, "from 1 to 2"),
        (BANNER + "2 2 1\n1 2 2,5\n", 3, "expected 3 numbers"),
        (BANNER + "2 2 2000000000\n1 2 1\n", 2, "past the limit"),
        (BANNER + "2000000000 2000000000 0\n", 2, "past the limit"),
        (BANNER + f"{10**20} {10**20} 0\n", 2, "the limit is"),
        (BANNER.replace("general", "symmetric") + "2 2 2\n2 1 1\n1 2 1\n", 4, "one triangle"),
    ],
)
def test_damaged_matrix_market(text, line, cause, tmp_path):
    assert refusal(cause, write(tmp_path, "m.mtx", text)).line == line


def test_planetoid_by_hand(tmp_path):
    data = load(write_all(tmp_path, tiny_planetoid()) / "ind.tiny")
    assert (edges(data), data.labels.tolist()) == ([(0, 1), (1, 0), (3, 2)], [0, 1, -1, 1])
    assert data.features.toarray().tolist() == [[0.5, 0.5], [0, 1], [0, 0], [0.75, 0.25]]


def test_a_stand_in_must_match_the_training_rows(tmp_path):
    write_all(tmp_path, tiny_planetoid())
    (tmp_path / "ind.tiny.allx").unlink()
    refusal("ind.tiny.allx not found", tmp_path)
    write(tmp_path, "tiny.feature", "1 2\n1 3\n")
    refusal("cannot stand in", tmp_path)
    write(tmp_path, "tiny.feature", "1 1\n1 3\n")
    assert load(tmp_path).features.toarray()[1].tolist() == [0.25, 0.75]


def test_a_pickle_cannot_run_code(tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    write_all(tmp_path, {**tiny_planetoid(), "ind.tiny.graph": pickle.dumps(MakesAFolder())})
    assert refusal("mkdir', which is not allowed", tmp_path).file.endswith("ind.tiny.graph")
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize(
    ("part", "contents", "cause"),
    [
        ("y", pickle.dumps(np.array([[[], 1]], object), 4), "array of numbers"),
        ("y", pickle.dumps(np.eye(3)[:1], 4), "expected shape"),
        ("x", b"\x80\x02Nr\xff\xff\xff\x7f.", "declares more than it holds"),
        ("x", b"<html>", "not a Planetoid pickle"),
        ("graph", pickle.dumps({0: [9]}), "neighbour 9"),
        ("graph", pickle.dumps({2 * 10**9: []}), "past the limit"),
        ("test.index", b"0\n", "2 or above"),
    ],
)
def test_damaged_planetoid(part, contents, cause, tmp_path):
    write_all(tmp_path, {**tiny_planetoid(), f"ind.tiny.{part}": contents})
    assert refusal(cause, tmp_path).file.endswith(f"ind.tiny.{part}")


def test_an_oversized_archive_is_refused_before_memory_is_taken(tmp_path):
    text = b"0 1\n" * 5_000_000
    paths = [write(tmp_path, "g.gz", gzip.compress(text, 1)), write_zip(tmp_path / "g.zip", {"g.txt": text})]
    tracemalloc.start()
    for path in paths:
        refusal("past the limit of 16,000,000.*--max-bytes", path, max_bytes=16_000_000)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 6_000_000


@pytest.mark.parametrize("kind", ["tu", "ogb", "planetoid", "mtx", "tables", "npz", "zip"])
def test_random_damage_gives_data_or_a_data_error(kind, tmp_path):
    np.savez_compressed(tmp_path / "g.npz", edges=[[0, 1], [1, 2], [2, 0]], x=np.eye(3), y=[0, 1, 1])
    files = {
        "tu": TINY_TU,
        "ogb": TINY_OGB,
        "planetoid": tiny_planetoid(),
        "mtx": {"m.mtx": BANNER + "3 3 2\n1 2 0.5\n3 1 2\n"},
        "tables": {"edges.csv": 'a,b,w\n1,"2",3\n2,3,4\n', "labels.csv": "id,y\n1,a\n2,b\n3,a\n"},
        "npz": {"g.npz": (tmp_path / "g.npz").read_bytes()},
        "zip": {"T.zip": write_zip(tmp_path / "T.zip", TINY_TU).read_bytes()},
    }[kind]
    draw, refused = random.Random(1), 0
    folder = write_all(tmp_path / "set", files)
    for _ in range(100):
        name = draw.choice(sorted(files))
        contents = bytearray((folder / name).read_bytes())
        at = draw.randrange(len(contents))
        contents[at : at + draw.choice([0, 1, 1, 1, 4, 999])] = draw.choices(b'09-.,;"#\n a\0\xff', k=1)
        write(folder, name, bytes(contents))
        try:
            data = load(folder, max_bytes=10**7)
        except DataError as error:
            refused += error.file is not None
        else:
            assert all(0 <= node < data.num_nodes for node in [*data.src, *data.dst])
        write(folder, name, files[name])
    assert refused


def test_paths_that_hold_no_single_graph(tmp_path):
    refusal("no data files", tmp_path)
    refusal("did you mean CiteSeer", "citseer")
    refusal("no such file", tmp_path / "ind.cora")
    refusal("several files.*a.csv.*b.csv", write_all(tmp_path, {"a.csv": "0,1\n", "b.csv": "0,1\n"}))
    refusal("no such file", tmp_path / "a.csv", features=tmp_path / "absent.csv")
    refusal("never loaded", write(tmp_path, "data.pt", "x"))
    refusal("not a zip", write(tmp_path, "data.npz", "0,1\n"))


@pytest.mark.parametrize("options", [{"header": True}, {"split": 1}, {"merge": "sum"}, {"label_column": "y"}])
def test_an_option_that_does_not_apply_is_refused(options, tmp_path):
    refusal(f"{next(iter(options))}=.*does not apply", write_all(tmp_path, TINY_TU), **options)


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"features": np.eye(2)}, TypeError),
        ({"undirected": "no"}, TypeError),
        ({"columns": "a,b"}, TypeError),
        ({"columns": [1]}, ValueError),
        ({"skip_rows": -1}, ValueError),
        ({"merge": "first"}, ValueError),
        ({"encoding": "zip"}, ValueError),
    ],
)
def test_bad_arguments(options, error):
    with pytest.raises(error, match=f"^{next(iter(options))} must .* found"):
        load("karate", **options)


def test_graph_has_the_edges_and_weights(tmp_path):
    graph = load(write(tmp_path, "m.mtx", BANNER + "3 3 1\n1 2 0.5\n")).graph()
    assert graph.to_scipy().toarray().tolist() == [[0, 0.5, 0], [0, 0, 0], [0, 0, 0]]


def test_errors_survive_a_trip_between_processes():
    error = pickle.loads(pickle.dumps(DataError("why", "g.csv", 3)))
    assert (str(error), error.line) == ("g.csv, line 3: why", 3)


def test_a_folder_of_several_sets_is_asked_about(tmp_path):
    write_all(tmp_path, {**tiny_planetoid("one"), **tiny_planetoid("two"), **TINY_TU})
    assert refusal("several files", tmp_path).cause.count(str(tmp_path)) == 3
    assert [load(tmp_path / name).name for name in ("ind.two", "ind.one.ty", "T_A.txt")] == ["two", "one", "T"]


@pytest.mark.parametrize("path", ["", "ind.tiny", "ind.tiny.x"])
def test_a_planetoid_set_without_its_graph(path, tmp_path):
    (write_all(tmp_path, tiny_planetoid()) / "ind.tiny.graph").unlink()
    refusal("incomplete: ind.tiny.graph not found", tmp_path / path)
