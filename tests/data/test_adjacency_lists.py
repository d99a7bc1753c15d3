"""Lines of a node and all its neighbours."""

import networkx
import numpy as np
import pandas as pd
import pytest

from gnnops.data import load
from tests.data.helpers import edges, ids, noted, refusal, write, write_all

LISTS = {1: [2, 3, 4], 2: [3], 3: [1, 2, 4, 7], 9: [], 4: [1, 2], 7: [1]}
EDGES = [(node, neighbour) for node, neighbours in LISTS.items() for neighbour in neighbours]


def spell(head, between, top="", name="{}", end=""):
    lines = (head.format(name.format(n)) + between.join(map(name.format, others)) + end for n, others in LISTS.items())
    return top + "\n".join(lines) + "\n"


FORMS = {
    "blanks": spell("{} ", " "),
    "commas": spell("{},", ",", end=",,"),
    "tabs": spell("{}\t", "\t", "# made today\n\n"),
    "pasted": spell("{};", ";", "sep=;\n```csv\n") + "```\n",
    "colon": spell("{}: ", " "),
    "arrow": spell("{} -> ", ", "),
    "header": spell("{},", ",", "user,items\n"),
    "a list in a field": spell('{},"[', ", ", "user,items\n", end=']"'),
    "a data frame's numbers": ",0,1,2,3,4\n" + "".join(f"0,{line}\n" for line in spell("{},", ",").split()),
    "tab and commas": spell("{}\t", ","),
}


@pytest.mark.parametrize("form", FORMS)
def test_the_advice_leads_to_every_edge(form, tmp_path):
    path = write(tmp_path, "g.txt", FORMS[form])
    refusal("--adjacency-lists", path)
    data = load(path, adjacency_lists=True)
    assert (edges(data), ids(data)) == (EDGES, sorted(LISTS))


@pytest.mark.parametrize(
    "text", ["0 1\n1 2 3\n2 3\n3 0\n", "0 1 2\n1 2\n2 3 0\n", "a b c\nb c\nc a b\n", "0 1\n2\n1 0\n"]
)
def test_short_lists_are_asked_about(text, tmp_path):
    path = write(tmp_path, "g.txt", text)
    refusal("--adjacency-lists", path)
    assert load(path, adjacency_lists=True).num_edges == len(text.split()) - text.count("\n")


def test_lists_of_one_length_are_pointed_out(tmp_path):
    assert noted(load(write(tmp_path, "g.txt", "5 6 7\n6 7 5\n7 5 6\n8 5 6\n")), "--adjacency-lists")
    path = write(tmp_path, "g.txt", "".join(f"{3 * n} {n + 1} {n + 2} {n + 3} {n + 4}\n" for n in range(25)))
    refusal("--adjacency-lists", path)
    assert load(path, adjacency_lists=True).num_edges == 100


def test_text_ids_and_blanks_inside_them(tmp_path):
    path = write(tmp_path, "g.txt", spell("{} ", " ", name="n{}"))
    refusal("--adjacency-lists", path)
    assert edges(load(path, adjacency_lists=True)) == [(f"n{a}", f"n{b}") for a, b in EDGES]
    path = write(tmp_path, "g.txt", "Rome,Oslo\nOslo,New York, Rome\n")
    assert refusal("--separator", path, adjacency_lists=True).line == 2
    assert edges(load(path, adjacency_lists=True, separator="comma"))[1:] == [("Oslo", "New York"), ("Oslo", "Rome")]
    path = write(tmp_path, "g.txt", "ann\ttea jam\n")
    assert edges(load(path, adjacency_lists=True, separator="space")) == [("ann", "tea"), ("ann", "jam")]


@pytest.mark.parametrize("index", [False, True])
@pytest.mark.parametrize("name", [int, "n{}".format, "nabcdefghi".__getitem__])
def test_a_data_frame_with_a_column_of_lists(name, index, tmp_path):
    frame = pd.DataFrame({"source": map(name, LISTS), "target": [list(map(name, row)) for row in LISTS.values()]})
    frame.to_csv(tmp_path / "g.csv", index=index)
    refusal("--adjacency-lists", tmp_path / "g.csv")
    assert edges(load(tmp_path / "g.csv", adjacency_lists=True)) == [(name(a), name(b)) for a, b in EDGES]


@pytest.mark.parametrize("name", ["g.csv", "g.parquet"])
def test_lists_that_are_no_lines_of_ids_must_be_exploded(name, tmp_path):
    frame, path = pd.DataFrame({"source": LISTS.keys(), "target": LISTS.values(), "age": 30}), tmp_path / name
    save = pd.DataFrame.to_csv if name == "g.csv" else pd.DataFrame.to_parquet
    save(frame, path)
    assert "--adjacency-lists" not in refusal("explode", path).cause
    save(frame.explode("target").dropna(), path)
    assert edges(load(path)) == EDGES


def test_lists_in_a_spreadsheet(tmp_path):
    rows = [dict(enumerate([node, *others])) for node, others in LISTS.items()]
    pd.DataFrame(rows).to_excel(tmp_path / "g.xlsx", header=False, index=False)
    refusal("--adjacency-lists", tmp_path / "g.xlsx")
    assert edges(load(tmp_path / "g.xlsx", adjacency_lists=True)) == EDGES


def test_users_and_items_in_a_folder_with_a_split(tmp_path):
    write_all(tmp_path, {"train.txt": "0 0 1 2\n1 1\n2 0 2\n3\n4 0 1 2 3\n", "test.txt": "0 3\n1 0 2\n"})
    refusal("--adjacency-lists", tmp_path)
    data = load(tmp_path, adjacency_lists=True, bipartite=True)
    assert (ids(data), data.num_left) == ([0, 1, 2, 3, 4, 0, 1, 2, 3], 5)
    assert (edges(data)[-4:], data.edge_split.tolist()) == ([(4, 3), (0, 3), (1, 0), (1, 2)], [0] * 10 + [2] * 3)


def test_many_blocks_and_the_line_of_a_slip(tmp_path, monkeypatch):
    monkeypatch.setattr("gnnops.data._io.text.BLOCK", 40)
    rng = np.random.default_rng(0)
    rows = [[node, *rng.integers(50, size=rng.integers(5)).tolist()] for node in range(50)]
    lines = ["# remark"] * 9 + [" ".join(map(str, row)) for row in rows]
    data = load(write(tmp_path, "g.txt", "\n".join(lines)), adjacency_lists=True)
    assert edges(data) == [(node, other) for node, *others in rows for other in others]
    lines[40] += " 1O"
    assert refusal("'1O'", write(tmp_path, "g.txt", "\n".join(lines)), adjacency_lists=True).line == 41
    refusal("no line holds a neighbour", write(tmp_path, "g.txt", "1\n2\n"), adjacency_lists=True)


@pytest.mark.parametrize("code", ["", " 1", " 10", " 011"])
def test_metis_is_refused_and_its_advice_leads_to_every_edge(code, tmp_path):
    graph = networkx.karate_club_graph()
    rows = [[other + 1 for other in graph[node]] for node in graph]
    weight, size = " 3" * code.endswith("1"), "5 " * (len(code) > 2)
    text = f"% a remark\n34 78{code}\n" + "".join(size + " ".join(f"{n}{weight}" for n in row) + "\n" for row in rows)
    assert refusal("METIS", write(tmp_path, "g.txt", text), adjacency_lists=True).line == 2
    refusal("METIS", write(tmp_path, "g.graph", text))
    text = "".join(f"{node} {' '.join(map(str, row))}\n" for node, row in enumerate(rows, 1))
    data = load(write(tmp_path, "g.txt", text), adjacency_lists=True)
    assert sorted(edges(data)) == sorted((a + 1, b + 1) for a, b in graph.to_directed().edges)


def test_a_first_line_that_could_count_the_nodes_and_edges(tmp_path):
    path = write(tmp_path, "g.txt", spell("{} ", " ", "6 11\n"))
    refusal("--header.*--no-header", path, adjacency_lists=True)
    assert edges(load(path, adjacency_lists=True, header=True)) == EDGES
    assert edges(load(path, adjacency_lists=True, header=False)) == [(6, 11), *EDGES]


def test_weights_and_remarks_are_no_neighbours(tmp_path):
    path = write(tmp_path, "g.txt", "1 2:0.5 3:1\n2 3:1\n")
    refusal("weights.*--ids text", path, adjacency_lists=True)
    assert edges(load(path, adjacency_lists=True, ids="text")) == [("1", "2:0.5"), ("1", "3:1"), ("2", "3:1")]
    path = write(tmp_path, "g.txt", "a b #ai # a hub, once\nb a\n")
    assert edges(load(path, adjacency_lists=True)) == [("a", "b"), ("a", "#ai"), ("b", "a")]
