"""A figure is right, or the run is refused with advice that leads to one. What bears on it is in the result."""

import dataclasses
import json
from pathlib import Path

import numpy as np
import pytest

from gnnops.data import load
from gnnops.training import Settings, _metrics, train
from gnnops.training._inputs import features as _features
from tests.training.support import (
    command,
    communities,
    read_table,
    refusal_of,
    result_of,
    rings_and_stars,
    small,
    with_split,
    write_table,
)

pytestmark = pytest.mark.usefixtures("no_plots", "in_tmp_path")
COUNT = 300
TABLES = ("--data", "edges.csv", "--features", "nodes.csv", "--labels", "nodes.csv", "--label-column", "y")
SMALL = ("--model", "sage", "--hidden", 8)


def write_nodes(**columns):
    rng = np.random.default_rng(1)
    write_table("edges.csv", {"source": rng.integers(COUNT, size=600), "target": rng.integers(COUNT, size=600)})
    write_table("nodes.csv", {"id": range(COUNT), "noise": rng.normal(size=COUNT).round(3), **columns})


def test_times_as_a_feature_and_as_targets():
    seconds = np.random.default_rng(0).integers(60, size=COUNT)
    write_nodes(time=1_700_000_000 + seconds, y=(seconds >= 30).astype(int))
    assert result_of("train", *TABLES, *SMALL, "--epochs", 60)["test_accuracy"] > 0.9
    write_nodes(hint=(seconds + np.random.default_rng(2).normal(0, 5, COUNT)).round(1), y=1_700_000_000 + seconds)
    result = result_of("train", *TABLES, *SMALL, "--epochs", 60, "--task", "regress", "--out", "run")
    assert 15 < result["baseline"] < 20 and 3.5 < result["test_metric"] < 8
    result_of("predict", "run")
    predicted = np.array([float(row["prediction"]) for row in read_table("predictions.csv")]) - 1_700_000_000
    assert len(np.unique(predicted)) > 0.9 * COUNT and np.abs(predicted - seconds).mean() < 6


@pytest.mark.parametrize(
    ("sectors", "is_chain", "flags"),
    [
        (8, True, "--features customers.csv --features merchants.csv --features payments.csv"),
        (18, False, "--features all.csv --undirected"),  # some sectors have one merchant
    ],
)
def test_payments_are_explained_by_their_merchants_with_default_settings(sectors, is_chain, flags):
    rng, popularity = np.random.default_rng(0), 1 / np.arange(3, 43)
    sector, merchant = rng.integers(sectors, size=40), rng.choice(40, 1000, p=popularity / popularity.sum())
    tables = {
        "customers": {"id": [f"c{n}" for n in range(100)], "age": rng.integers(18, 80, 100)},
        "merchants": {"id": [f"m{n}" for n in range(40)], "sector": [f"s{n}" for n in sector]},
        "payments": {
            "id": [f"p{n}" for n in range(1000)],
            "sum": rng.lognormal(3, 1, 1000),
            "label": sector[merchant] % 2,
        },
    }
    for name, table in tables.items():
        write_table(f"{name}.csv", table)
    names = ("id", "age", "sector", "sum")
    write_table("all.csv", {n: [v for t in tables.values() for v in t.get(n, [None] * len(t["id"]))] for n in names})
    payments, customers = tables["payments"]["id"], [f"c{n}" for n in rng.integers(100, size=1000)]
    first, second = (customers, payments) if is_chain else (payments, customers)
    write_table("edges.csv", {"source": first + payments, "target": second + [f"m{n}" for n in merchant]})
    files = ("--data", "edges.csv", "--labels", "payments.csv", *flags.split())
    result = result_of("train", *files, "--out", "run")
    assert result["test_accuracy"] >= 0.95 and result["baseline"] < 0.75
    assert any("messages run both ways" in note for note in result["notes"]) == is_chain
    assert result_of("predict", "run")["rows"] == 1140
    if is_chain:
        assert result_of("train", *files, "--flow", "source_to_target", "--epochs", 20)["test_accuracy"] < 0.8


def test_both_ways_is_the_graph_with_its_reverse():
    data = communities(weighted=True)
    proper = data.src != data.dst
    src, dst = np.r_[data.src, data.dst[proper]], np.r_[data.dst, data.src[proper]]
    listed = dataclasses.replace(data, src=src, dst=dst, weight=np.r_[data.weight, data.weight[proper]])
    expected = train(listed, Settings(**small("gcn")))["train_loss"]
    assert train(data, Settings(**small("gcn", flow="both")))["train_loss"] == expected


LABELS = np.random.default_rng(0).integers(2, size=COUNT)
THREE = np.random.default_rng(0).integers(3, size=COUNT)
PRICES = np.random.default_rng(0).uniform(1, 99, COUNT).round(2)


@pytest.mark.parametrize(
    ("y", "leak"),
    [
        (LABELS, {"a": LABELS}),
        (LABELS, {"a": 1 - LABELS}),
        (np.array(["ok", "fraud"])[LABELS], {"a": np.array(["paid", "refunded"])[LABELS]}),
        (LABELS, {"a": [None if n % 7 == 0 else 5 * y for n, y in enumerate(LABELS)]}),
        (LABELS, {"a": np.where(LABELS, PRICES, None)}),
        (LABELS, {"a": LABELS * PRICES}),
        (THREE, {name: column for name, column in zip("abc", np.eye(3, dtype=int)[THREE].T)}),
        (PRICES, {"a": (PRICES * -100 + 7).round()}),
        (PRICES, {"a": np.log(PRICES).round(3)}),
        (PRICES, {"a": -PRICES.round()}),
        (THREE, {"a": np.array([None, "fraud", "abuse"])[THREE]}),
        (np.arange(COUNT) % 50 == 7, {"a": np.arange(COUNT) % 50 == 7}),
    ],
)
def test_a_feature_that_gives_the_label_away(y, leak):
    write_nodes(y=y, **leak)
    flags = ("train", *TABLES, *SMALL, "--epochs", 1)
    assert "--allow-leaks" in refusal_of(*flags, cause="feature 'a'.* gives the label away.*--feature-columns")
    assert not any("away" in note for note in result_of(*flags, "--feature-columns", "noise")["notes"])
    assert any("gives the label away" in note for note in result_of(*flags, "--allow-leaks")["notes"])


def test_a_good_feature_is_no_leak():
    split = np.array(["train", "train", "train", "val", "test"])[np.arange(COUNT) % 5]
    fair = {"near": LABELS ^ (np.arange(COUNT) == 299), "known": np.where(split == "train", LABELS, None)}
    write_nodes(y=LABELS, split=split, score=LABELS + PRICES / 200, **fair)
    result_of("train", *TABLES, *SMALL, "--epochs", 1)


@pytest.mark.parametrize("end", ["source", "target"])
def test_edges_that_give_a_nodes_label_away(end):
    write_nodes(y=LABELS)
    ends = dict(zip(("source", "target"), np.random.default_rng(3).integers(COUNT, size=(2, 600))))
    write_table("edges.csv", ends | {"weight": 1 + LABELS[ends[end]], "flag": LABELS[ends[end]]})
    flags = ("train", *TABLES, "--hidden", 8, "--epochs", 1)
    refusal_of(*flags, cause="weight gives the label away.*--weight-column none")
    assert not any("away" in note for note in result_of(*flags, "--weight-column", "none")["notes"])
    refusal_of(*flags, "--model", "gat", "--edge-feature-columns", "flag", cause="'flag' gives the label away")


def test_a_category_that_settles_the_label_is_in_the_result():
    status = np.array([["paid", "sent", "kept"], ["refunded", "disputed", "lost"]])[LABELS, np.arange(COUNT) % 3]
    write_nodes(y=LABELS, status=status, town=np.array(["Rome", "Oslo", "Bern"])[np.arange(COUNT) % 3])
    notes = [note for note in result_of("train", *TABLES, *SMALL, "--epochs", 1)["notes"] if "settles" in note]
    assert len(notes) == 1 and "'status'" in notes[0]


def test_leaks_in_arrays_and_collections():
    data = communities()
    graphs = rings_and_stars()
    on_nodes = np.repeat(graphs.labels, np.diff(graphs.node_ptr))[:, None].astype(np.float32)
    several = np.stack([data.labels % 2, data.labels // 2], 1).astype(np.float32)
    for leaking in (
        dataclasses.replace(data, features=np.c_[data.features, data.labels]),
        dataclasses.replace(data, features=np.c_[data.features, several[:, 1]], labels=several),
        dataclasses.replace(graphs, features=on_nodes),
        dataclasses.replace(graphs, edge_features=on_nodes[graphs.src], edge_feature_names=("active",)),
        dataclasses.replace(graphs, graph_features=300.0 + graphs.labels[:, None]),
    ):
        with pytest.raises(ValueError, match="gives the label away"):
            train(leaking, Settings(epochs=1))


def test_the_advice_about_a_leaking_column_of_edges_leads_to_a_run():
    graphs, labels = np.repeat(np.arange(40), 3), np.arange(40) % 2
    ends = {"source": np.tile([0, 1, 2], 40), "target": np.tile([1, 2, 3], 40)}
    write_table("bonds.csv", {"graph_id": graphs, **ends, "order": graphs % 3, "active": labels[graphs]})
    write_table("labels.csv", {"graph_id": np.arange(40), "label": labels})
    flags = ("train", "--data", "bonds.csv", "--labels", "labels.csv", "--folds", 3, "--epochs", 1)
    refusal_of(*flags, "--edge-feature-columns", "order,active", cause="leave it out, as with --edge-feature-columns")
    assert "'order'" in str(result_of(*flags, "--edge-feature-columns", "order")["preprocessing"])


def test_a_test_set_that_overlaps_the_training_set():
    part = np.arange(COUNT) % 5
    write_nodes(y=LABELS, train_mask=part < 3, val_mask=part == 3, test_mask=part % 2 == 0)
    flags = ("train", *TABLES, *SMALL, "--epochs", 1)
    refusal_of(
        *flags, "--out", "run", cause="120 of the 180 test examples are training examples.*--folds.*--allow-leaks"
    )
    assert not Path("run").exists()
    assert len(result_of(*flags, "--folds", 3)["folds"]) == 3
    notes = result_of(*flags, "--allow-leaks", "--out", "run")["notes"]
    assert json.loads(Path("run/result.json").read_text())["notes"] == notes
    assert any("the test set overlaps" in note for note in notes) and set(load("edges.csv").notes) <= set(notes)
    assert result_of("train", "--resume", "run", "--epochs", 2)["epochs"] == 2


def test_the_readers_notes_and_the_warnings_are_in_the_result():
    write_nodes(y=np.where(np.arange(COUNT) < 9, -1, THREE))
    status, out, err = command("train", *TABLES, *SMALL, "--epochs", 1, "--lr", 1e-9, "--json")
    notes = json.loads(out)["notes"]
    assert status == 0 and "9 labels of -1" in str(notes) and "does not beat the baseline" in notes[-1]
    assert all(note in err for note in notes)
    data = with_split(communities())
    notes = train(dataclasses.replace(data, val=data.test), Settings(**small("gcn", epochs=1)))["notes"]
    assert "20 of the 20 validation examples, which pick the epoch, are test ones too" in notes


def test_held_out_links_whose_reverse_is_trained_on_are_counted():
    Path("kg").mkdir()
    triples = [(f"e{n}", f"r{n % 2}", f"e{(n + 1) % 40}") for n in range(40)]
    held_out = [triple[::-1] for triple in triples[:6]] + [("e8", "r0", "e7"), ("e0", "r0", "e20"), triples[30]]
    for name, rows in {"train": triples, "valid": [("e1", "r1", "e21")], "test": held_out}.items():
        Path(f"kg/{name}.txt").write_text("".join("\t".join(row) + "\n" for row in rows))
    result = result_of("train", "--data", "kg", "--hidden", 32, "--epochs", 1)
    assert (result["reversed_test_links"], result["test_links"]) == (6, 9)
    assert any("6 of the 9 test links" in note and "1 more" in note for note in result["notes"])
    assert any("1 links are listed in two parts" in note for note in result["notes"])


def test_an_undefined_metric_is_left_out_of_the_mean():
    truth = np.array([[1, 0, 0], [0, 1, 0], [1, 1, 0]], float)
    assert _metrics.over_columns("f1", truth, truth > 0.5) == 1
    assert _metrics.over_columns("f1", truth, np.maximum(truth, [0, 0, 1]) > 0.5) == pytest.approx(2 / 3)
    data = with_split(communities())
    labels = np.stack([data.labels % 2, data.labels // 2, np.arange(80) == 0], 1).astype(np.float32)
    features = np.float32(labels + np.random.default_rng(0).normal(0, 0.01, labels.shape))
    result = train(
        dataclasses.replace(data, labels=labels, features=features),
        Settings(**small("sage", epochs=60, lr=0.05, metric="macro_f1")),
    )
    assert result["test_metric"] == 1 and "1 of the 3 targets" in result["notes"][0]


@pytest.mark.parametrize("value", [np.nan, -np.inf])
@pytest.mark.parametrize("flags", ["", "--fanouts 2,2", "--fanouts 2,2 --half", "--preprocess"])
@pytest.mark.parametrize("scanned", [0, 1 << 26])
def test_a_nan_in_a_large_mapped_file_is_named(value, flags, scanned, monkeypatch):
    monkeypatch.setattr("gnnops.data._io.npy.LARGE", 0)
    monkeypatch.setattr(_features, "MOST_READ", scanned or 1000)
    write_nodes(y=LABELS)
    features = np.random.default_rng(0).normal(size=(COUNT, 16)).astype(np.float32)
    features[217, 3] = value
    np.save("x.npy", features)
    files = ("--data", "edges.csv", "--features", "x.npy", "--labels", "nodes.csv", "--label-column", "y")
    refusal_of("train", *files, *SMALL, "--epochs", 1, *flags.split(), cause="row 217")


def test_no_repeated_option_is_dropped():
    write_nodes(y=LABELS, a=PRICES, b=THREE)
    for flags in ("--labels edges.csv", "--epochs 1 --max_iter 2", "--undirected --no-undirected", "--label-column b"):
        refusal_of("train", *TABLES, *flags.split(), cause="was given twice")
    flags = ("--feature-columns", "a", "--feature-columns", "noise,b", "--epochs", 1, "--epochs", 1)
    assert result_of("train", *TABLES, *SMALL, *flags)["preprocessing"] == ["features: standardised 'a', 'noise', 'b'"]
