"""Parquet, Feather, spreadsheets and NetworkX's formats read as the same tables in CSV do."""

import networkx
import numpy as np
import pandas as pd
import pytest

from gnnops.data import load
from tests.data.helpers import edges, ids, labels_by_id, noted, refusal, write, write_zip

EDGES = pd.DataFrame(
    {
        "when": pd.to_datetime(["2024-01-02"] * 3),
        "to": ["b", "c", "007"],
        "from": ["a", "b", "a"],
        "weight": [0.5, 2, 3],
    }
)
NODES = pd.DataFrame({"id": ["c", "a", "b", "007"], "age": [1, 2, 3, 4], "label": ["x", "y", None, "x"]})


def in_parts(frame, path):
    path.mkdir()
    frame[:2].to_parquet(path / "part-0.parquet", index=False)
    frame[2:].to_parquet(path / "part-1.parquet", index=False)
    write(path, "_SUCCESS", "")


WRITERS = {
    "a.parquet": lambda frame, path: frame.to_parquet(path),
    "indexed.parquet": lambda frame, path: frame.set_axis([9, 4, 7, 1][: len(frame)]).to_parquet(path),
    "categories.pq": lambda frame, path: frame.astype({frame.columns[-1]: "category"}).to_parquet(path),
    "parts": in_parts,
    "a.feather": lambda frame, path: frame.to_feather(path),
    "a.xlsx": lambda frame, path: frame.to_excel(path, startrow=2, startcol=1, index=False),
}


@pytest.mark.parametrize("name", WRITERS)
def test_tables(name, tmp_path):
    graph, table = tmp_path / f"g{name}", tmp_path / f"n{name}"
    WRITERS[name](EDGES, graph)
    WRITERS[name](NODES, table)
    data = load(graph, features=table, labels=table)
    assert (edges(data), data.weight.tolist()) == ([("a", "b"), ("b", "c"), ("a", "007")], [0.5, 2, 3])
    assert labels_by_id(data) == {"007": "x", "a": "y", "b": None, "c": "x"}
    assert data.features.tolist() == [[4], [2], [3], [1]]


def test_parquet_in_a_folder_or_an_archive_with_vectors(tmp_path):
    (tmp_path / "g").mkdir()
    pd.DataFrame({"src": [5, 6], "dst": [6.0, 2.0**40]}).to_parquet(tmp_path / "g/edges.parquet")
    pd.DataFrame({"id": [6, 5, 2**40], "v": [[1, 2.5], [3, 4], [5, 6]]}).to_parquet(tmp_path / "g/features.parquet")
    archive = write_zip(tmp_path / "g.zip", {path.name: path.read_bytes() for path in (tmp_path / "g").iterdir()})
    for data in map(load, (tmp_path / "g", archive)):
        assert (edges(data), data.features.tolist()) == ([(5, 6), (6, 2**40)], [[3, 4], [1, 2.5], [5, 6]])


def test_parquet_in_folders_named_for_a_columns_values(tmp_path):
    EDGES.assign(relation=["is a", "has", "is a"]).to_parquet(tmp_path / "g", partition_cols=["relation"])
    data = load(tmp_path / "g")
    assert (edges(data), data.edge_type.tolist()) == ([("b", "c"), ("a", "b"), ("a", "007")], [0, 1, 1])
    assert data.type_names == ("has", "is a")


def test_a_gap_in_parquet_names_its_row(tmp_path):
    pd.DataFrame({"src": [1, 2], "dst": [2, None]}).to_parquet(tmp_path / "g.parquet")
    refusal("row 2: expected an id, found nothing", tmp_path / "g.parquet")


def test_a_named_encoding_is_not_the_spreadsheets(tmp_path):
    pd.DataFrame({"from": ["é"], "to": ["a"]}).to_excel(tmp_path / "g.xlsx", index=False)
    labels = write(tmp_path, "l.csv", "id,label\né,x\n".encode("cp850"))
    assert labels_by_id(load(tmp_path / "g.xlsx", labels=labels, encoding="cp850")) == {"a": None, "é": "x"}


def test_a_spreadsheet_of_several_sheets(tmp_path):
    with pd.ExcelWriter(tmp_path / "g.xlsx") as book:
        pd.DataFrame().to_excel(book, sheet_name="Empty")
        EDGES.to_excel(book, sheet_name="Edges")
        NODES.to_excel(book, sheet_name="Nodes")
    data = load(tmp_path / "g.xlsx", labels=tmp_path / "g.xlsx")
    assert (data.num_edges, data.class_names) == (3, ("x", "y"))
    assert noted(data, "'Edges'")


@pytest.mark.parametrize("suffix", ["parquet", "feather", "xlsx", "graphml", "gexf", "gml"])
@pytest.mark.parametrize("contents", ["", "0,1\n1,2\n"])
def test_a_file_that_is_not_what_its_name_says(suffix, contents, tmp_path):
    refusal("cannot be read|damaged", write(tmp_path, f"g.{suffix}", contents))


@pytest.mark.parametrize("kind", [networkx.Graph, networkx.DiGraph])
@pytest.mark.parametrize("suffix", ["graphml", "gexf", "gml", "graphml.gz"])
def test_networkx_formats(suffix, kind, tmp_path):
    graph, path = kind(networkx.karate_club_graph().edges(data=True)), tmp_path / f"g.{suffix}"
    graph.add_node(99)
    networkx.set_node_attributes(graph, {node: {"club": "ab"[node % 2], "age": node + 0.5} for node in graph})
    getattr(networkx, f"write_{suffix.removesuffix('.gz')}")(graph, path)
    data = load(path, features=path, labels=path, label_column="club")
    assert dict(zip(edges(data), data.weight)) == networkx.get_edge_attributes(graph.to_directed(), "weight")
    assert labels_by_id(data) == networkx.get_node_attributes(graph, "club")
    np.testing.assert_array_equal(data.features[:, 0], np.add(ids(data), 0.5))


@pytest.mark.parametrize("unit", ["s", "ms", "ns"])
@pytest.mark.parametrize("mixed", [None, True])
def test_dates_and_time_stamps_are_seconds(unit, mixed, tmp_path):
    seconds = 1_700_000_000 + np.arange(30) % 7
    times = pd.to_datetime(seconds, unit="s", utc=True).as_unit(unit)
    table = {"id": range(30), "at": times.tz_convert("Asia/Tokyo"), "day": times.date}
    pd.DataFrame(table).to_parquet(features := tmp_path / "f.parquet")
    graph = write(tmp_path, "g.csv", "from,to\n0,1\n")
    data = load(graph, features=features, mixed_features=mixed)
    np.testing.assert_array_equal(data.features, np.c_[seconds, seconds // 86_400 * 86_400])
    assert data.feature_categories is None
    assert load(graph, features=features, category_columns=["day"]).feature_categories == (None, ("2023-11-14",))
