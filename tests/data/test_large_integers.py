"""Integers that float64 cannot tell apart stay apart, or are refused."""

import numpy as np
import pandas as pd
import pytest

from gnnops.data import load
from tests.data.helpers import edges, labels_by_id, refusal, write

BASES = [2**53, 2**60, 2**63, 2**64 - 2]


@pytest.fixture
def graph(tmp_path):
    return write(tmp_path, "g.csv", "0,1\n1,2\n2,3\n")


def saved(folder, suffix, values):
    """A value for each node, as a table or an array."""
    path = folder / f"t.{suffix}"
    if suffix == "npy":
        np.save(path, np.array(values, np.uint64))
    else:
        getattr(pd.DataFrame({"id": range(4), "a": values}), f"to_{suffix}")(path, index=False)
    return path


@pytest.mark.parametrize("suffix", ["csv", "parquet", "npy"])
@pytest.mark.parametrize("base", BASES)
def test_classes(base, suffix, graph):
    values = [base + 1, base, 7, base]
    assert labels_by_id(load(graph, labels=saved(graph.parent, suffix, values))) == dict(enumerate(values))


def test_no_label_among_large_classes(graph):
    table = write(graph.parent, "l.csv", f"id,label\n0,{2**60 + 1}\n1,-1\n2,NA\n3,{2**60}\n")
    assert labels_by_id(load(graph, labels=table)) == {0: 2**60 + 1, 1: None, 2: None, 3: 2**60}


@pytest.mark.parametrize("suffix", ["csv", "parquet", "npy"])
@pytest.mark.parametrize("role", ["features", "labels"])
@pytest.mark.parametrize("base", BASES)
def test_numbers_that_would_merge(base, role, suffix, graph):
    steps, options = [0, 1, 1, 0], {"label_kind": "numbers"} if role == "labels" else {}
    path = saved(graph.parent, suffix, [base + step for step in steps])
    refusal("subtract an offset", graph, **{role: path}, **options)
    data = load(graph, **{role: saved(graph.parent, suffix, steps)}, **options)
    assert getattr(data, role).ravel().tolist() == steps


def test_large_codes_are_categories_on_request(graph):
    path = saved(graph.parent, "csv", [2**60, 2**60 + 1, 2**60 + 1, 2**60])
    refusal("--category-columns", graph, features=path)
    assert load(graph, features=path, category_columns=["a"]).features.ravel().tolist() == [0, 1, 1, 0]


@pytest.mark.parametrize("steps", [[0, 0, 0, 0], [0, 1, 10**12, 10**13]], ids=["constant", "nanoseconds"])
def test_large_numbers_that_lose_nothing_of_note(steps, graph):
    values = [2**60 + step for step in steps]
    data = load(graph, features=saved(graph.parent, "csv", values))
    assert data.features.ravel().tolist() == list(map(float, values))


@pytest.mark.parametrize("spelling", ["{!r}", "{:.1f}", "{:.18e}"])
@pytest.mark.parametrize("base", [2**53, 2**60])
def test_ids_that_were_written_as_floats(base, spelling, tmp_path):
    field = spelling.format(float(base))
    path = write(tmp_path, "e.csv", f"source,target\n1,2\n2,{field}\n")
    assert refusal("rounded.*--ids integer", path).line == 3
    assert float(edges(load(path, ids="integer"))[1][1]) == base
    graph = write(tmp_path, "g.csv", f"source,target\n1,{base + 1}\n")
    assert refusal("rounded", graph, labels=write(tmp_path, "l.csv", f"id,label\n1,a\n{field},b\n")).line == 3
    refusal("plain whole number", write(tmp_path, "rows.txt", "1 2 " * 6 + "\n" + "3 " * 11 + field))


def test_ids_in_a_column_of_floats(tmp_path):
    pd.DataFrame({"src": [1.0], "dst": [2.0**52 + 1]}).to_parquet(tmp_path / "g.parquet")
    assert edges(load(tmp_path / "g.parquet")) == [(1, 2**52 + 1)]
    pd.DataFrame({"src": [1.0], "dst": [2.0**60]}).to_parquet(tmp_path / "g.parquet")
    refusal("rounded", tmp_path / "g.parquet")


def test_labels_join_unsigned_ids(tmp_path):
    np.savez(tmp_path / "g.npz", src=[0], dst=[1], node_ids=np.array([2**63 + 1, 2**63], np.uint64))
    labels = write(tmp_path, "l.csv", f"id,label\n{2**63},a\n{2**63 + 1},b\n")
    assert labels_by_id(load(tmp_path / "g.npz", labels=labels)) == {2**63: "a", 2**63 + 1: "b"}
