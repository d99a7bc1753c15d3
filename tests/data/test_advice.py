"""The option that a message names leads to the right data. The other files follow the advice that they meet."""

import pytest

from gnnops.data import load
from tests.data.helpers import edges, refusal, write_all

RING = "0,1\n1,2\n2,0\n"
RING_EDGES = [(0, 1), (1, 2), (2, 0)]
WIDE = "".join(" ".join(str(n + 7 * k) for k in range(12)) + "\n" for n in range(3))


@pytest.fixture(autouse=True)
def in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("text", "given", "advice", "expected"),
    [
        ("0>1\n1>2\n2>0\n", {}, {"separator": ">"}, RING_EDGES),
        ("0>1\n1>2\n2>0\n", {"adjacency_lists": True}, {"separator": ">"}, RING_EDGES),
        ("a,b,w,weight\n0,1,5,6\n", {}, {"weight_column": "w"}, [(0, 1)]),
        ("0,1\n1,2\n2,x\n", {}, {"ids": "text"}, [("0", "1"), ("1", "2"), ("2", "x")]),
        ("1,2\n1.23457E+11,2\n", {}, {"ids": "integer"}, [(1, 2), (123_457_000_000, 2)]),
        ("3\n0 1\n1 2\n", {}, {"skip_rows": 1}, [(0, 1), (1, 2)]),
        ("0 1 5\n1 2\n2 0 7 8\n1 0 3 4 5\n", {}, {"columns": [1, 2]}, [*RING_EDGES, (1, 0)]),
        (WIDE, {}, {"columns": [1, 2]}, [(0, 7), (1, 8), (2, 9)]),
        (WIDE, {}, {"adjacency_lists": True}, [(n, n + 7 * k) for n in range(3) for k in range(1, 12)]),
        ("1 0 0 0\n0 0 0 1\n0 1 0 0\n", {"bipartite": True}, {"matrix": True}, [(0, 0), (1, 3), (2, 1)]),
        (
            "".join(f"{n},{n % 3},{n % 5}\n" for n in range(30)),
            {},
            {"columns": [2, 3]},
            [(n % 3, n % 5) for n in range(30)],
        ),
        ("graph_id,src,dst\n1,0,1\n1,1,2\nx,2,0\n", {}, {"graph_column": "none"}, RING_EDGES),
    ],
)
def test_advice_about_edges(text, given, advice, expected, tmp_path):
    write_all(tmp_path, {"g.txt": text})
    refusal(f"{next(iter(advice))}=", "g.txt", **given)
    assert edges(load("g.txt", **given, **advice)) == expected


@pytest.mark.parametrize(
    ("role", "text", "advice", "expected"),
    [
        ("features", "0.5,1\n0.25,2\n1,3\n", {"id_column": "none"}, [[0.5, 1], [0.25, 2], [1, 3]]),
        ("features", "id,price,a\n0,$5,1\n1,$6,2\n2,$7,3\n", {"feature_columns": ["a"]}, [[1], [2], [3]]),
        ("features", "id,city\n0,Rome\n1,Oslo\n2,Rome\n", {"mixed_features": True}, [[1], [0], [1]]),
        ("labels", "id,a\n7,0,1\n5,1,0\n9,2,1\n", {"table_header": True}, [1, 0, 1]),
        ("labels", "code,who,label\n71,2,a\n72,0,b\n73,1,a\n", {"id_column": "who"}, [1, 0, 0]),
        ("labels", "id,y\n0,1\n1,?!\n2,0\n", {"missing": "?!"}, [1, -1, 0]),
        ("labels", "id,tags\n0,2;5\n1,5\n2,2\n", {"label_kind": "multilabel"}, [[1, 1], [0, 1], [1, 0]]),
    ],
)
def test_advice_about_node_tables(role, text, advice, expected, tmp_path):
    write_all(tmp_path, {"g.csv": RING, "t.csv": text})
    refusal(f"{next(iter(advice))}=", "g.csv", **{role: "t.csv"})
    assert getattr(load("g.csv", **{role: "t.csv"}, **advice), role).tolist() == expected


def test_advice_about_collections(tmp_path):
    files = {"g.csv": "src,dst,graph\n0,1,0\n0,1,1\n", "graphs.csv": "graph,label\n0,1\n1,0\n"}
    write_all(tmp_path, files | {"h.csv": "mol_id,src,dst\n0,0,1\n0,1,2\n", "nodes.csv": "id,label\n0,1\n1,0\n2,1\n"})
    refusal("--graph-column", "g.csv", labels="graphs.csv")
    assert load("g.csv", labels="graphs.csv", graph_column="graph").num_graphs == 2
    refusal("--graph-column none", "h.csv", labels="nodes.csv")
    assert load("h.csv", labels="nodes.csv", graph_column="none").labels.tolist() == [1, 0, 1]


def test_advice_about_a_folder_with_two_tables_of_features(tmp_path):
    tables = {"features.csv": "id,a\n0,1\n1,2\n2,3\n", "node_features.csv": "id,a\n0,4\n1,5\n2,6\n"}
    write_all(tmp_path, {"edges.csv": RING, **tables})
    refusal("choose with --features", ".")
    assert load(".", features="node_features.csv").features.tolist() == [[4], [5], [6]]
