"""Lines of a node and all its neighbours."""

import numpy as np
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
