"""Features of several kinds of node, in a table for each or in one for all."""

import numpy as np
import pytest
import scipy.sparse

from gnnops.data import load
from tests.data.helpers import ids, refusal, write, write_all

FILES = {
    "g.csv": "customer,shop\n1,1\n2,1\n2,2\n",
    "customers.csv": "customer,age,city\n2,40,Rome\n1,30,Oslo\n3,50,Oslo\n",
    "shops.csv": "shop,city,sector\n1,Bern,food\n2,Rome,toys\n",
}


@pytest.fixture(autouse=True)
def in_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(write_all(tmp_path, FILES))


def columns(data):
    """Each column's values by its name, with words for codes and None for gaps."""
    kinds = data.feature_categories or [None] * len(data.feature_names)
    return {
        name: [None if np.isnan(value) else words[int(value)] if words else value for value in values]
        for name, words, values in zip(data.feature_names, kinds, data.features.T)
    }


@pytest.mark.parametrize("order", [1, -1])
def test_a_table_for_each_side(order):
    data = load("g.csv", features=["customers.csv", "shops.csv"][::order], bipartite=True, mixed_features=True)
    assert (ids(data), data.num_left) == ([1, 2, 3, 1, 2], 3)
    assert columns(data) == {
        "age": [30, 40, 50, None, None],
        "source.city": ["Oslo", "Rome", "Oslo", None, None],
        "target.city": [None, None, None, "Bern", "Rome"],
        "sector": [None, None, None, "food", "toys"],
    }


def test_columns_are_chosen_across_the_tables():
    options = {"features": ["customers.csv", "shops.csv"], "bipartite": True, "mixed_features": True}
    assert load("g.csv", feature_columns=["sector", "age"], **options).feature_names == ("age", "sector")
    refusal("'size', which no table", "g.csv", feature_columns=["sector", "age", "size"], **options)
    refusal("names none of its columns", "g.csv", feature_columns=["age"], **options)
    refusal("--id-column .* 'key', which no table", "g.csv", id_column="key", **options)


def test_where_the_ids_cannot_tell_the_first_table_is_the_first_sides(tmp_path):
    write_all(tmp_path, {"a.csv": "id,x\n1,5\n2,6\n", "b.csv": "id,x\n1,7\n2,8\n"})
    data = load("g.csv", features=["a.csv", "b.csv"], bipartite=True)
    assert columns(data) == {"source.x": [5, 6, 0, 0], "target.x": [0, 0, 7, 8]}
    np.save("a.npy", [5.0, 6])
    scipy.sparse.save_npz("b.npz", scipy.sparse.csr_array([[7], [8]]))
    assert load("g.csv", features=["a.npy", "b.npz"], bipartite=True).features.tolist() == data.features.tolist()


@pytest.mark.parametrize(("left", "right"), [(["s01", "s02"], ["U01", "U02"]), ([1, 2], [101, 102])])
def test_one_table_for_both_sides(left, right, tmp_path):
    graph = write(tmp_path, "g.csv", f"from,to\n{left[0]},{right[0]}\n{left[1]},{right[1]}\n")
    table = write(tmp_path, "t.csv", f"id,x,label\n{right[1]},4,b\n{left[0]},1,a\n{right[0]},3,b\n{left[1]},2,a\n")
    data = load(graph, features=table, labels=table, bipartite=True)
    assert (ids(data), data.features[:, 0].tolist(), data.labels.tolist()) == (left + right, [1, 2, 3, 4], [0, 0, 1, 1])


def test_three_kinds_of_node_in_one_graph(tmp_path):
    tables = {"c.csv": "id,age\nc1,30\n", "m.csv": "id,age,sector\nm1,2,food\n", "p.csv": "id,sum,label\np1,9,x\n"}
    write_all(tmp_path, {"g.csv": "from,to\nc1,p1\np1,m1\n", **tables})
    data = load("g.csv", features=list(tables), labels="p.csv", mixed_features=True)
    assert columns(data) == {
        "c.age": [30, None, None],
        "m.age": [None, 2, None],
        "sector": [None, "food", None],
        "sum": [None, None, 9],
    }
    write(tmp_path, "c.csv", "id,sector\nc1,30\n")
    refusal("rename one", "g.csv", features=list(tables), mixed_features=True)
