"""Features and labels from other files are joined on the user's ids."""

import numpy as np
import pytest
import scipy.sparse

from gnnops.data import load
from tests.data.helpers import TINY_TU, edges, ids, labels_by_id, refusal, write, write_all


@pytest.fixture
def graph(tmp_path):
    return write(tmp_path, "g.csv", "30,10\n10,20\n")


@pytest.mark.parametrize(
    "text",
    [
        "id,a,b\n20,3,4.5\n30,5,6\n10,1,0\n",
        "20 3 4.5\n30 5 6\n10 1 0\n",
        "Features\n\na;Node ID;b\n3;20;4,5\n5;30;6\n1;10;0\n",
        ",0,1\n20,3,4.5\n30,5,6\n10,1,0\n",
        ",id,a,b\n0,20,3,4.5\n1,30,5,6\n2,10,1,0\n",
        "id,x,y\n020,3,4.5\n30.0,5,6\n10,TRUE,false\n",
        "id,name,a,b\n20,ann,3,4.5\n30,,5,6\n10,bob,1,0\n",
        "id,a,label,b\n20,3,1,4.5\n30,5,0,6\n10,1,1,0\n",
    ],
)
def test_features(text, graph):
    data = load(graph, features=write(graph.parent, "f.csv", text))
    assert data.features.dtype == np.float32
    assert (ids(data), data.features.tolist()) == ([10, 20, 30], [[1, 0], [3, 4.5], [5, 6]])


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        ("b,id,name,A\n1,10,x,2\n3,20,y,4\n5,30,z,6\n", {"undirected": True, "reverse": True}, ("b", "A")),
        ("id,a,b\n10,1,2\n20,3,4\n30,5,6\n", {"feature_columns": [3, "a"]}, ("b", "a")),
        ("10,1,2\n20,3,4\n30,5,6\n", {}, None),
    ],
)
def test_feature_names(text, options, expected, graph):
    assert load(graph, features=write(graph.parent, "f.csv", text), **options).feature_names == expected
    assert load(graph).feature_names is None


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("id,label\n30,cat\n10,dog\n", ["dog", None, "cat"]),
        ("30, cat\n10, dog\n", ["dog", None, "cat"]),
        ("30\tcat\n20\t\n10\tdog\n", ["dog", None, "cat"]),
        ("id,name,ml_target\n30,x,5\n20,y,NA\n10,z,2.0\n", [2, None, 5]),
        ("30,0\n20,-1\n10,1\n", [1, None, 0]),
        ("30,1\n20,-1\n10,1\n", [1, -1, 1]),
        (f"30,{2**60}\n20,{2**60 + 1}\n10,1\n", [1, 2**60 + 1, 2**60]),
    ],
)
def test_labels(text, expected, graph):
    data = load(graph, labels=write(graph.parent, "l.csv", text))
    assert data.labels.dtype == np.int64
    assert labels_by_id(data) == dict(zip([10, 20, 30], expected))


def test_float_targets_stay_float(graph):
    data = load(graph, labels=write(graph.parent, "l.csv", "id;y\n30;0,5\n10;2\n"))
    np.testing.assert_array_equal(data.labels, np.array([2, np.nan, 0.5], np.float32), strict=True)
    assert data.num_classes is None


def test_numbered_columns_beside_text_ids(tmp_path):
    table = write(tmp_path, "f.csv", "user_id,0,1\nb,3,4\na,1,2\n")
    assert load(write(tmp_path, "g.csv", "from,to\na,b\n"), features=table).features.tolist() == [[1, 2], [3, 4]]


def test_a_split_column(graph):
    data = load(graph, labels=write(graph.parent, "l.csv", "id,y,split\n30,0,Train\n10,1,test\n20,1,valid\n"))
    assert (data.train.tolist(), data.val.tolist(), data.test.tolist()) == ([2], [1], [0])


def test_one_file_for_both_does_not_leak_the_label(graph):
    table = write(graph.parent, "n.csv", "id,a,kind\n10,1,7\n20,2,8\n30,3,7\n")
    refusal("--label-column", graph, features=table, labels=table)
    data = load(graph, features=table, labels=table, label_column="kind")
    assert (data.features.tolist(), labels_by_id(data)) == ([[1], [2], [3]], {10: 7, 20: 8, 30: 7})


@pytest.mark.parametrize(
    "files",
    [
        {"c.cites": "b\ta\na\t12\n12\tb\n", "c.content": "12\t0\t1\tML\na\t1\t1\tAI\nb\t1\t0\tML\n"},
        {
            "edges.csv": "b,a\na,12\n12,b\n",
            "features.csv": "id,p,q\nb,1,0\n12,0,1\na,1,1\n",
            "labels.csv": "id,class\na,AI\nb,ML\n12,ML\n",
        },
    ],
)
def test_a_folder_brings_its_tables(files, tmp_path):
    data = load(write_all(tmp_path, files), ids="text")
    assert labels_by_id(data) == {"12": "ML", "a": "AI", "b": "ML"}
    assert data.features.tolist() == [[0, 1], [1, 1], [1, 0]]


def test_tables_add_isolated_nodes(graph):
    data = load(graph, features=write(graph.parent, "f.csv", "10,1\n15,2\n20,3\n30,4\n"))
    assert (ids(data), edges(data)) == ([10, 15, 20, 30], [(30, 10), (10, 20)])
    assert data.features[:, 0].tolist() == [1, 2, 3, 4]


@pytest.mark.parametrize(
    ("role", "text", "line", "cause"),
    [
        ("features", "id,a\n10,1\n20,2\n", None, "no row for 1 of the 3 nodes, such as 30"),
        ("features", "id,a\n10,1\n20,2\n10,3\n", 4, "id 10 already has a row"),
        ("features", "id,a\n10,1\n20,\n30,3\n", 3, "column 'a', found nothing"),
        ("features", "id,a\n10,1\n20,2,5\n30,3\n", 3, "expected 2 fields"),
        ("features", "id,price,a\n10,$5,1\n", 2, "--feature-columns"),
        ("features", "0.5,1\n0.25,2\n1,3\n", 1, "--id-column none"),
        ("labels", "id,y\n1,0\n2,1\n", None, "none of its ids"),
        ("labels", "id,y\n10,EU\n20,NA\n30,EU\n", 3, "--missing"),
        ("labels", "id,y\n10,1\n20,l\n30,0\n", 3, "word among numbers"),
        ("labels", "id,y\n10,\n20,\n", 2, "no labels"),
        ("labels", "id,y,split\n10,1,trian\n", 2, "'trian'"),
        ("labels", "0\n1\n0\n", None, "not their row numbers"),
    ],
)
def test_tables_that_do_not_fit(role, text, line, cause, graph):
    table = write(graph.parent, "t.csv", text)
    error = refusal(cause, graph, **{role: table})
    assert (error.file, error.line) == (str(table), line)


@pytest.mark.parametrize(("missing", "label"), [("NA", None), ("", "NA")])
def test_the_word_for_no_label(missing, label, graph):
    table = write(graph.parent, "l.csv", "id,y\n10,EU\n20,NA\n30,EU\n")
    assert labels_by_id(load(graph, labels=table, missing=missing))[20] == label


def test_table_options(tmp_path):
    graph, table = write(tmp_path, "g", "0 1\n"), write(tmp_path, "f", "9:8:7\n1:2:3\n4:5:6\n")
    options = {"table_header": True, "table_separator": ":", "id_column": "none", "feature_columns": [3, 1]}
    assert load(graph, features=table, **options).features.tolist() == [[3, 1], [6, 4]]


@pytest.mark.parametrize(("text", "expected"), [("0 2\n", [0, 1, 2, 3]), ("1 4\n", [1, 2, 3, 4])])
def test_npy_features_are_mapped_and_their_rows_are_the_ids(text, expected, tmp_path):
    features = np.arange(8, dtype=np.float16).reshape(4, 2)
    np.save(tmp_path / "x.npy", features)
    np.save(tmp_path / "y.npy", np.array([1, 0, -1, 1], np.int8))
    data = load(write(tmp_path, "g", text), features=tmp_path / "x.npy", labels=tmp_path / "y.npy")
    assert isinstance(data.features, np.memmap)
    np.testing.assert_array_equal(data.features, features, strict=True)
    assert (ids(data), edges(data)) == (expected, [tuple(map(int, text.split()))])
    assert data.labels.tolist() == [1, 0, -1, 1]


def test_sparse_features(tmp_path):
    matrix = np.array([[0, 2, 0], [1, 0, 3]])
    scipy.sparse.save_npz(tmp_path / "x.npz", scipy.sparse.csc_array(matrix))
    data = load(write(tmp_path, "g", "0 1\n"), features=tmp_path / "x.npz")
    np.testing.assert_array_equal(data.features.toarray(), matrix)


def test_a_format_that_declares_its_nodes_gains_none(tmp_path):
    graph = write(tmp_path, "g.mtx", "%%MatrixMarket matrix coordinate pattern general\n2 2 1\n1 2\n")
    assert load(graph, labels=write(tmp_path, "l", "2,0\n1,1\n")).labels.tolist() == [1, 0]
    assert refusal("id 0 is not a node", graph, labels=write(tmp_path, "l", "1,0\n0,1\n")).line == 2


def test_a_collection_takes_a_label_for_each_graph(tmp_path):
    folder = write_all(tmp_path / "T", TINY_TU)
    assert load(folder, labels=write(tmp_path, "l", "0\n1\n")).labels.tolist() == [0, 1]
    refusal("each of 2 graphs, found 3", folder, labels=write(tmp_path, "l", "0\n1\n1\n"))


@pytest.mark.parametrize("header", ["id,0,1,2,label", "paper,0,1,2,kind", "Exported,2024-01-02\nwho,a,b,c,kind"])
def test_a_header_above_text_ids_is_no_node(header, tmp_path):
    table = write(tmp_path, "t.csv", f"{header}\nb,3,4,5,x\na,1,2,3,y\nc,0,0,1,x\n")
    data = load(write(tmp_path, "g.csv", "from,to\na,b\nb,c\n"), features=table, labels=table)
    assert labels_by_id(data) == {"a": "y", "b": "x", "c": "x"}
    assert data.features.tolist() == [[1, 2, 3], [3, 4, 5], [0, 0, 1]]


def test_true_and_false_among_features_are_the_label(graph):
    table = write(graph.parent, "t.csv", "id,age,left\n10,31,True\n20,45,False\n30,27,True\n")
    data = load(graph, features=table, labels=table)
    assert (data.feature_names, data.labels.tolist()) == (("age",), [1, 0, 1])
