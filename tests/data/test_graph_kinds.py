"""Matrices, two kinds of node, typed edges and collections, in tables."""

import networkx
import numpy as np
import pandas as pd
import pytest
import scipy.io
import scipy.sparse

from gnnops._commands import info
from gnnops.data import load
from tests.data.helpers import edges, ids, noted, refusal, write, write_all, write_zip
from tests.data.test_info import parse
from tests.datasets import data_path

NAMES = [f"m{n}" for n in range(34, 0, -1)]
WRITERS = {
    "savetxt": lambda path, a: np.savetxt(path, a),
    "savetxt with commas": lambda path, a: np.savetxt(path, a, "%d", ","),
    "npy": lambda path, a: np.save(path.open("wb"), a),
    "npz": lambda path, a: np.savez(path.open("wb"), adj=a),
    "frame": lambda path, a: pd.DataFrame(a).to_csv(path),
    "frame without index": lambda path, a: pd.DataFrame(a).to_csv(path, index=False),
    "frame without header": lambda path, a: pd.DataFrame(a).to_csv(path, header=False),
    "named frame": lambda path, a: pd.DataFrame(a, NAMES, NAMES).to_csv(path),
    "named columns": lambda path, a: pd.DataFrame(a, NAMES, NAMES).to_csv(path, index=False),
}


def triples(data):
    names = data.type_names or range(data.num_types)
    return [(a, names[kind], b) for (a, b), kind in zip(edges(data), data.edge_type)]


@pytest.mark.parametrize("weight", [None, "weight"])
@pytest.mark.parametrize("writer", WRITERS)
def test_an_adjacency_matrix(writer, weight, tmp_path):
    matrix = networkx.to_numpy_array(networkx.karate_club_graph(), weight=weight)
    matrix[0, 1] = 0
    WRITERS[writer](tmp_path / "a", matrix)
    data = load(tmp_path / "a")
    order = [ids(data).index(name) for name in NAMES] if "named" in writer else range(34)
    np.testing.assert_array_equal(data.graph().to_scipy().toarray()[np.ix_(order, order)], matrix)
    assert (data.weight is None) == (weight is None)


def test_a_matrix_with_more_rows_than_are_looked_at(tmp_path):
    matrix = np.random.default_rng(0).random((130, 130)) < 0.1
    pd.DataFrame(matrix.astype(int)).to_csv(tmp_path / "a.csv")
    np.testing.assert_array_equal(load(tmp_path / "a.csv").graph().to_scipy().toarray(), matrix)


def test_a_wide_list_of_edges_is_no_matrix(tmp_path):
    np.savetxt(tmp_path / "g.csv", np.random.default_rng(0).integers(9, size=(150, 120)), "%d", ",")
    assert load(tmp_path / "g.csv").num_edges == 150


def test_asking_for_no_weights_does_not_change_the_layout(tmp_path):
    np.savetxt(tmp_path / "a.txt", 3 * np.eye(12))
    np.savetxt(tmp_path / "index.txt", np.arange(24).reshape(2, 12))
    for name in ("a.txt", "index.txt"):
        data = load(tmp_path / name, weight_column="none")
        assert (data.num_edges, data.weight) == (12, None)


def test_a_sparse_rectangle_is_asked_about(tmp_path):
    np.savetxt(tmp_path / "a.txt", 3 * np.eye(12, 20))
    refusal("looks like a matrix", tmp_path / "a.txt")


def test_a_small_square_is_asked_about(tmp_path):
    path = write(tmp_path, "a.txt", "0 1 2\n1 0 0\n2 0 0\n")
    refusal("--matrix .* --no-matrix", path)
    assert sorted(edges(load(path, matrix=True))) == [(0, 1), (0, 2), (1, 0), (2, 0)]
    assert edges(load(path, matrix=False)) == [(0, 1), (1, 0), (2, 0)]


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("userId,movieId\n1,1\n2,1\n1,3\n", {"bipartite": True}),
        ("% bip unweighted\n% 3 2 2\n1 1\n2 1\n1 3\n", {}),
        (":START_ID(User),:END_ID(Movie)\n1,1\n2,1\n1,3\n", {}),
    ],
)
def test_two_kinds_of_node(text, options, tmp_path):
    path = write(tmp_path, "g.csv", text)
    data = load(path, **options)
    assert (ids(data), data.num_left, data.options["bipartite"]) == ([1, 2, 1, 3], 2, True)
    assert (data.src.tolist(), data.dst.tolist()) == ([0, 1, 0], [2, 2, 3])
    assert load(path, bipartite=False).num_nodes == 3


def test_users_and_movies_that_merge_are_pointed_out(tmp_path):
    assert noted(load(write(tmp_path, "g.csv", "userId,movieId,rating\n1,1,4\n2,1,5\n")), "--bipartite")
    assert not load(write(tmp_path, "g.csv", "id_1,id_2\n1,1\n2,1\n")).notes


def test_each_side_has_its_own_table(tmp_path):
    files = {
        "g.csv": "userId,movieId\n1,1\n2,1\n",
        "f.csv": "movieId,year\n1,1999\n2,2005\n",
        "l.csv": "userId,y\n3,1\n1,0\n",
    }
    write_all(tmp_path, files)
    data = load(tmp_path / "g.csv", features=tmp_path / "f.csv", labels=tmp_path / "l.csv", bipartite=True)
    assert (ids(data), data.num_left, data.dst.tolist()) == ([1, 2, 3, 1, 2], 3, [3, 3])
    assert (data.features[:, 0].tolist(), data.labels.tolist()) == ([0, 0, 0, 1999, 2005], [0, -1, 1, -1, -1])


@pytest.mark.parametrize("name", ["m.mtx", "dense.mtx", "m.csv"])
def test_a_matrix_of_two_kinds_of_node(name, tmp_path):
    matrix = np.array([[0, 2, 0], [1, 0, 3]])
    if name == "m.csv":
        pd.DataFrame(matrix, [1, 2], [1, 2, 3]).to_csv(tmp_path / name)
    else:
        scipy.io.mmwrite(tmp_path / name, matrix if "dense" in name else scipy.sparse.coo_array(matrix))
    options = {"matrix": True} if name == "m.csv" else {}
    refusal("square.*--bipartite", tmp_path / name, **options)
    data = load(tmp_path / name, bipartite=True, **options)
    assert (dict(zip(edges(data), data.weight)), data.num_left) == ({(1, 2): 2, (2, 1): 1, (2, 3): 3}, 2)


@pytest.mark.parametrize("name", ["sparse.npz", "dense.npz"])
def test_a_matrix_of_two_kinds_of_node_in_an_npz_file(name, tmp_path):
    matrix = np.array([[0, 2, 0], [1, 0, 3]])
    scipy.sparse.save_npz(tmp_path / "sparse.npz", scipy.sparse.csr_array(matrix))
    np.savez(tmp_path / "dense.npz", adj=matrix)
    refusal("square.*--bipartite", tmp_path / name)
    data = load(tmp_path / name, bipartite=True, labels=write(tmp_path, "l.csv", "id,label\n0,a\n1,b\n2,a\n"))
    assert (dict(zip(edges(data), data.weight)), data.num_left) == ({(0, 1): 2, (1, 0): 1, (1, 2): 3}, 2)
    assert data.labels.tolist() == [-1, -1, 0, 1, 0]


@pytest.mark.parametrize("name", ["m.mtx", "sparse.npz", "listed.npz"])
def test_the_weights_of_any_format_can_be_left_out(name, tmp_path):
    matrix = scipy.sparse.coo_array([[0, 0], [3, 0]])
    scipy.io.mmwrite(tmp_path / "m.mtx", matrix)
    scipy.sparse.save_npz(tmp_path / "sparse.npz", matrix)
    np.savez(tmp_path / "listed.npz", src=[0], dst=[1], edge_weight=[3])
    assert load(tmp_path / name).weight.tolist() == [3]
    data = load(tmp_path / name, weight_column="none")
    assert (data.src.tolist(), data.dst.tolist(), data.weight) == ([0], [1], None)


@pytest.mark.parametrize(
    ("header", "row", "options"),
    [
        ("subject,predicate,object\n", "{0},{1},{2}", {}),
        (":START_ID,:TYPE,:END_ID\n", "{0},{1},{2}", {}),
        ("relation\thead\ttail\n", "{1}\t{0}\t{2}", {}),
        ("entity1,rel,entity2\n", "{0},{1},{2}", {}),
        ("Source,Target,Type,Label\n", "{0},{2},Directed,{1}", {"type_column": "Label"}),
        ("", "{0} {1} {2}", {"type_column": 2}),
    ],
)
def test_typed_edges(header, row, options, tmp_path):
    listed = [("ann", "likes", "bob"), ("bob", "knows", "cy"), ("bob", "likes", "ann"), ("ann", "knows", "bob")]
    path = write(tmp_path, "g.csv", header + "\n".join(row.format(*triple) for triple in listed))
    assert triples(load(path, **options)) == listed
    graph = load(path, **options).graph()
    assert (graph.num_types, graph.edge_type.tolist()) == (2, [1, 0, 1, 0])
    both_ways = triples(load(path, undirected=True, **options))
    assert sorted(both_ways) == sorted({*listed, *(triple[::-1] for triple in listed)})


@pytest.mark.parametrize("header", [":START_ID,:END_ID,:TYPE", "source,target,type"])
def test_a_relation_called_directed(header, tmp_path):
    data = load(write(tmp_path, "g.csv", f"{header}\nann,film,DIRECTED\nbob,film,ACTED_IN\n"))
    assert data.type_names == ("ACTED_IN", "DIRECTED")


def test_repeats_that_the_files_word_merges_are_counted(tmp_path):
    data = load(write(tmp_path, "g.csv", "Source,Target,Type\n1,2,Undirected\n2,1,Undirected\n"))
    assert data.num_edges == 2
    assert noted(data, "1 edges repeat")


def test_repeats_that_the_option_merges_are_counted(tmp_path):
    assert noted(load(write(tmp_path, "g.csv", "1,2\n2,1\n"), undirected=True), "1 edges repeat")


def test_relations_without_a_header_are_asked_about(tmp_path):
    refusal("--type-column", write(tmp_path, "g.txt", "ann likes tea\nann likes jam\nbob likes ham\n"))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Source,Target,Type,Weight\n1,2,Undirected,4\n", {(1, 2): 4, (2, 1): 4}),
        ("Source,Target,Type,Weight\n1,2,Undirected,4\n2,3,Directed,5\n", {(1, 2): 4, (2, 1): 4, (2, 3): 5}),
        (":START_ID,:END_ID,weight:float\n1,2,4\n", {(1, 2): 4}),
        ("% sym posweighted\n1 2 4\n", {(1, 2): 4, (2, 1): 4}),
        (
            "1 2 {'weight': 4}\n2 3 {}\n3 4 {'a': 'b c', 'weight': np.float64(0.5)}\n",
            {(1, 2): 4, (2, 3): 1, (3, 4): 0.5},
        ),
    ],
)
def test_the_files_own_words(text, expected, tmp_path):
    path = write(tmp_path, "g.csv", text)
    data = load(path)
    assert (dict(zip(edges(data), data.weight)), data.num_edges, data.num_types) == (expected, len(expected), None)
    assert (2, 1) not in edges(load(path, undirected=False))


def test_other_data_is_read_as_the_first_was(tmp_path):
    first = load(write(tmp_path, "a.csv", "Source,Target,Type,w\n1,2,Undirected,1\n"), merge="max")
    assert edges(load(write(tmp_path, "b.csv", "1,2\n"), defaults=first.options)) == [(1, 2), (2, 1)]
    assert edges(load(tmp_path / "b.csv", defaults=first.options, undirected=False)) == [(1, 2)]


def test_edge_features_and_an_edge_split(tmp_path):
    path = write(tmp_path, "g.csv", "from,to,km,by,split\n1,2,5,bus,train\n2,3,,air,test\n2,1,5,bus,val\n")
    data = load(path, edge_feature_columns=["km", "by"], mixed_features=True)
    np.testing.assert_array_equal(data.edge_features, [[5, 1], [np.nan, 0], [5, 1]])
    assert (data.edge_feature_names, data.edge_feature_categories) == (("km", "by"), (None, ("air", "bus")))
    assert data.edge_split.tolist() == [0, 2, 1]
    data = load(path, edge_feature_columns=["km", "by"], mixed_features=True, undirected=True)
    assert dict(zip(edges(data), data.edge_split)) == {(1, 2): 0, (2, 1): 0, (2, 3): 2, (3, 2): 2}


@pytest.mark.parametrize("row", ["{0}\t{1}\t{2}", "{1}\t{0}\t{2}", "{0},{2},{1}"])
def test_a_folder_of_triples(row, tmp_path):
    listed = [("a", "r", "b"), ("b", "s", "c"), ("c", "r", "a"), ("a", "s", "c"), ("d", "r", "e")]
    lines = [row.format(*triple) + "\n" for triple in listed]
    files = {"kg/train.txt": "".join(lines[:3]), "kg/valid.txt": lines[3], "kg/test.txt": lines[4]}
    for path in (write_all(tmp_path, files) / "kg", write_zip(tmp_path / "kg.zip", files)):
        data = load(path)
        assert (data.name, triples(data), data.edge_split.tolist()) == ("kg", listed, [0, 0, 0, 1, 2])
    write(tmp_path, "kg/test.txt", lines[4] + row.format("", "r", "a") + "\n")
    error = refusal("found nothing", tmp_path / "kg")
    assert (error.file, error.line) == (str(tmp_path / "kg/test.txt"), 2)


def test_numbered_triples_in_doubt_are_asked_about(tmp_path):
    write_all(tmp_path, {"train.txt": "0 1 2\n1 2 0\n", "test.txt": "2 0 1\n"})
    refusal("--type-column", tmp_path)
    assert triples(load(tmp_path, type_column=2)) == [(0, 1, 2), (1, 2, 0), (2, 0, 1)]


def test_openke_names_and_counts(tmp_path):
    names = {"entity2id.txt": "3\nz y\t0\nb\t1\nc\t2\n", "relation2id.txt": "2\nlikes\t0\nknows\t1\n"}
    write_all(tmp_path, {"train2id.txt": "2\n0 1 0\n1 2 1\n", "test2id.txt": "1\n2 0 1\n", **names})
    assert triples(load(tmp_path)) == [("z y", "likes", "b"), ("b", "knows", "c"), ("c", "knows", "z y")]
    refusal("declares 2 triples, but holds 1", write_all(tmp_path, {"test2id.txt": "2\n2 0 1\n"}))


@pytest.mark.parametrize(
    ("name", "counts", "first"),
    [
        ("umls", [135, 46, 5216, 652, 661], ("acquired_abnormality", "location_of", "experimental_model_of_disease")),
        ("fb15k-237", [14_541, 237, 272_115, 17_535, 20_466], (0, 0, 1)),
    ],
)
def test_real_triples(name, counts, first):
    summary = info.run(parse(data_path(f"triples/{name}")))
    assert [summary[f"num_{key}"] for key in ("nodes", "types", "train_edges", "val_edges", "test_edges")] == counts
    assert summary["repeated_edges"] == 0
    assert triples(load(data_path(f"triples/{name}")))[0] == first


@pytest.mark.parametrize("name", ["edges.csv", "features.csv", "labels.csv"])
@pytest.mark.parametrize("prefix", ["", "m"])
def test_a_row_of_totals_is_no_graph(name, prefix, tmp_path):
    files = {
        "edges.csv": f"graph_id,source,target\n{prefix}1,0,0\n{prefix}2,0,0\n",
        "features.csv": f"graph_id,node_id,a\n{prefix}1,0,5\n{prefix}2,0,6\n",
        "labels.csv": f"graph_id,ph,label\n{prefix}1,7,1\n{prefix}2,8,0\n",
    }
    files[name] += "Total,0,1\n"
    error = refusal("'Total' looks like a sum", write_all(tmp_path, files))
    assert (error.file, error.line) == (str(tmp_path / name), 4)
    assert load(tmp_path / "edges.csv", ids="text").num_graphs == 2 + (name == "edges.csv")


def test_a_collection_keyed_by_graph_ids(tmp_path):
    files = {
        "edges.csv": "graph_id,source,target\nm2,0,1\nm1,1,0\nm2,1,2\n",
        "features.csv": "graph_id,node_id,a\nm2,2,5\nm1,0,1\nm1,1,2\nm2,0,3\nm2,1,4\nm3,0,6\n",
        "labels.csv": "graph_id,ph,label,split\nm3,7,b,test\nm1,5,a,train\nm2,6,b,train\n",
    }
    data = load(write_all(tmp_path, files), graph_feature_columns=["ph"])
    assert (data.graph_ids.tolist(), data.node_ptr.tolist(), data.edge_ptr.tolist()) == (
        ["m1", "m2", "m3"],
        [0, 2, 5, 6],
        [0, 1, 3, 3],
    )
    assert (data.src.tolist(), data.dst.tolist(), data.features[:, 0].tolist()) == (
        [1, 2, 3],
        [0, 3, 4],
        [1, 2, 3, 4, 5, 6],
    )
    assert (data.labels.tolist(), data.graph_features.tolist(), data.test.tolist()) == ([0, 1, 1], [[5], [6], [7]], [2])
    assert (
        refusal("'m3' names a graph that has no edge", tmp_path / "edges.csv", labels=tmp_path / "labels.csv").line == 2
    )
    refusal(
        "names each row's graph", tmp_path / "edges.csv", features=write(tmp_path, "f.csv", "id,a\n0,1\n1,1\n2,1\n")
    )
    assert load(tmp_path / "edges.csv", graph_column="none").num_graphs == 1


@pytest.mark.parametrize(
    ("name", "values"),
    [("train_mask", "2 x"), ("val_mask,valid_mask", "1,1 0,0"), ("graph", "a b"), ("graph", "0.5 NA")],
)
def test_an_odd_column_beside_the_ends_is_left_unused(name, values, tmp_path):
    path = write(tmp_path, "g.csv", "src,dst,{}\n0,1,{}\n1,2,{}\n".format(name, *values.split()))
    data = load(path, labels=write(tmp_path, "l.csv", "id,label\n0,1\n1,0\n2,1\n"))
    assert (edges(data), data.labels.tolist(), data.edge_split) == ([(0, 1), (1, 2)], [1, 0, 1], None)
    assert noted(data, f"not used: {name.split(',')[0]!r}")


def test_labels_of_graphs_are_not_joined_to_nodes(tmp_path):
    labels = write(tmp_path, "l.csv", "graph,label\n0,1\n1,0\n")
    refusal("--graph-column", write(tmp_path, "g.csv", "src,dst,graph\n0,1,0\n0,1,1\n"), labels=labels)
    assert load(write(tmp_path, "g.csv", "graph,src,dst\n0,0,1\n1,0,1\n"), labels=labels).num_graphs == 2


def test_a_column_of_graphs_is_found_in_each_table_whatever_its_spelling(tmp_path):
    graph = write(tmp_path, "g.csv", "Scene No,src,dst\n1,0,1\n2,0,1\n")
    table = write(tmp_path, "f.csv", "Scene No,id,x\n2,0,3\n2,1,4\n1,0,1\n1,1,2\n")
    assert load(graph, features=table, graph_column="scene_no").features.tolist() == [[1], [2], [3], [4]]


def test_three_edges_that_are_symmetric_by_chance(tmp_path):
    assert edges(load(write(tmp_path, "g.txt", "1 2 3\n2 3 1\n3 1 2\n"))) == [(1, 2), (2, 3), (3, 1)]
    refusal("--matrix", write(tmp_path, "g.txt", "1 1 0\n1 1 1\n0 1 1\n"))
