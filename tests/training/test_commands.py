"""From a user's own files to predictions, through the two commands."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from gnnops._commands._pairs import read_pairs
from gnnops.data import Dataset, load
from gnnops.training import best_links, embed
from tests.datasets import data_path
from tests.training.support import command, communities, read_table, result_of, write_table

pytestmark = pytest.mark.usefixtures("no_plots", "in_tmp_path")
COUNT = 200
FILES = ("--data", "friends.csv", "--features", "people.csv", "--labels", "targets.csv", "--undirected")
SMALL = ("--model", "sage", "--hidden", 8, "--out", "run")


@pytest.fixture
def people(in_tmp_path):
    """Writes three tables, and returns their columns. Every id and label starts like a formula."""
    graph, rng = communities(nodes=COUNT, edges=1500), np.random.default_rng(0)
    ids, group = [f"=p{i:03}" for i in range(COUNT)], graph.labels
    city = np.array(["Oslo", "Rome"])[group % 2]
    income = rng.normal(5e4, 3e3, COUNT) + 2e4 * (group // 2)
    features = {"id": ids, "income": [None if i % 20 == 7 else round(v) for i, v in enumerate(income)], "city": city}
    targets = {
        "id": ids,
        "team": [f"+team {g}" for g in group],
        "spend": (income / 100 - 501).round().astype(int),
        "tax": (income / 7 + rng.normal(0, 50, COUNT)).round(2),
        "tags": [["=a", "=a|b", "b|c", "c"][g] for g in group],
    }
    write_table("friends.csv", {"source": [ids[i] for i in graph.src], "target": [ids[i] for i in graph.dst]})
    write_table("people.csv", features)
    write_table("targets.csv", targets)
    return features | targets


def column(rows, name):
    return np.array([float(row[name]) for row in rows])


def test_a_table_with_words_gaps_and_incomes_is_classified(people):
    status, out, err = command("train", *FILES, "--label-column", "team", *SMALL, "--epochs", 40)
    assert status == 0 and "constant guess" in out and "macro_f1" in out
    assert "standardised 'income'; one-hot encoded 'city'; filled and flagged the gaps of 'income'" in err
    result_of("predict", "run")
    rows = read_table("predictions.csv")
    assert np.mean([row["prediction"] == f"'{team}" for row, team in zip(rows, people["team"])]) > 0.9

    # New files hold the same people, and a stranger from a city that sorts first.
    new = {name: [*people[name], value] for name, value in (("id", "zed"), ("city", "Bern"), ("income", None))}
    write_table("new_people.csv", new)
    shutil.copy("friends.csv", "new_friends.csv")
    result_of("predict", "run", "--data", "new_friends.csv", "--features", "new_people.csv", "--out", "new.csv")
    assert read_table("new.csv")[:COUNT] == rows and read_table("new.csv")[COUNT]["node"] == "zed"

    status, _, err = command("train", *FILES, "--label-column", "team", "--no-preprocess")
    assert status == 2 and "people.csv" in err  # a gap is then refused


def test_a_trained_category_stays_one_whatever_new_data_holds(people):
    write_table("people.csv", {"id": people["id"], "zone": [["1", "2", "A3"][n % 3] for n in range(COUNT)]})
    flags = ("train", *FILES, "--label-column", "team", *SMALL, "--epochs", 1)
    assert "--category-columns" in command(*flags)[2]
    assert "one-hot encoded 'zone'" in command(*flags, "--category-columns", "zone")[2]
    write_table("new.csv", {"id": people["id"], "zone": [f"A{n}" for n in range(COUNT)]})
    result_of("predict", "run", "--data", "friends.csv", "--features", "new.csv")
    assert len(read_table("predictions.csv")) == COUNT


def test_new_edges_are_read_as_the_runs_were_unless_told_otherwise(people):
    rows = read_table("friends.csv")
    edges = {"x": range(len(rows)), "a": [row["source"] for row in rows], "b": [row["target"] for row in rows]}
    for name in ("friends.csv", "copy.csv"):
        write_table(name, edges)
    result_of("train", *FILES, "--columns", "a,b", "--header", "--label-column", "team", *SMALL, "--epochs", 2)

    def predictions(*flags):
        result_of("predict", "run", *flags, "--overwrite")
        return read_table("predictions.csv")

    copy = ("--data", "copy.csv", "--features", "people.csv")
    assert predictions() == predictions("--data", "friends.csv") == predictions(*copy)
    assert predictions() != predictions(*copy, "--no-undirected")
    before = predictions()
    result_of("train", "--resume", "run", *copy, "--labels", "targets.csv")  # the run now remembers the copy
    Path("friends.csv").unlink()
    assert predictions() == before


@pytest.mark.parametrize(("columns", "titles"), [("spend", ["prediction"]), ("spend,tax", ["prediction(spend)"])])
def test_whole_numbers_are_regressed_in_their_own_units(people, columns, titles):
    if columns == "spend":
        assert "--task regress" in command("train", *FILES, "--label-column", columns, "--epochs", 1)[2]
    result = result_of("train", *FILES, "--label-column", columns, "--task", "regress", *SMALL, "--epochs", 60)
    assert result["metric"] == "rmse" and result["test_metric"] < result["baseline"] / 2
    result_of("predict", "run")
    predicted = column(read_table("predictions.csv"), titles[0])
    assert np.abs(predicted - people["spend"]).mean() < 30
    result_of("predict", "run", "--out", "p.json")
    written = json.loads(Path("p.json").read_text())
    assert (written["version"], written["task"], len(written["targets"])) == (2, "regress", columns.count(",") + 1)
    assert np.ravel(written["predictions"][0]["prediction"])[0] == predicted[0]


def test_lists_of_tags_are_multi_label(people):
    assert "--task multilabel" in command("train", *FILES, "--label-column", "tags", "--epochs", 1)[2]
    result = result_of("train", *FILES, "--label-column", "tags", "--task", "multilabel", *SMALL, "--epochs", 60)
    assert result["metrics"]["roc_auc"] > 0.95
    result_of("predict", "run")
    rows = read_table("predictions.csv")
    assert list(rows[0]) == ["node", "prediction", "p(=a)", "p(b)", "p(c)"]
    assert np.mean([row["prediction"] == tags.replace("=", "'=") for row, tags in zip(rows, people["tags"])]) > 0.9


def test_embeddings_go_to_a_table_or_an_array(people):
    result_of("train", *FILES, "--label-column", "team", *SMALL, "--epochs", 2)
    for name in ("e.npy", "e.csv"):
        assert result_of("predict", "run", "--embeddings", name)["rows"] == COUNT
    assert not Path("predictions.csv").exists()
    rows, array = read_table("e.csv"), np.load("e.npy")
    assert [row.pop("node") for row in rows] == [f"'{name}" for name in people["id"]]
    np.testing.assert_array_equal(np.float32([list(row.values()) for row in rows]), array, strict=True)
    data = load("friends.csv", features="people.csv", undirected=True, mixed_features=True)
    np.testing.assert_array_equal(embed("run", data), array)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--embeddings e.txt", "--embeddings must end in .csv or .npy"),
        ("--embeddings run/log.csv/e.npy", "does not exist"),
        ("--embeddings a.csv --out a.csv", "both name"),
        ("--top 3", "need a model of links"),
    ],
)
def test_bad_flags_of_predict(flags, message):
    result_of("train", "--epochs", 1, "--out", "run")
    status, _, err = command("predict", "run", *flags.split())
    assert status == 2 and message in err and not list(Path().glob("*.csv"))


def test_users_and_items_keep_their_own_ids():
    rng = np.random.default_rng(0)
    users = rng.integers(1, 41, 500)
    items = rng.integers(15, size=500) * 4 + users % 4 + 1
    write_table("bought.csv", {"userId": users, "movieId": items})
    flags = ("--data", "bought.csv", "--columns", "userId,movieId", "--bipartite", "--task", "link")
    assert result_of("train", *flags, "--hidden", 8, "--epochs", 25, "--out", "run")["test_metric"] > 0.85
    result_of("predict", "run", "--top", 2, "--embeddings", "e.csv")
    rows = read_table("predictions.csv")
    new = [(int(row["source"]), int(row["target"])) for row in rows]
    assert [user for user, _ in new] == np.repeat(np.arange(1, 41), 2).tolist()
    assert not set(new) & set(zip(users, items)) and np.mean([(item - 1 - user) % 4 == 0 for user, item in new]) > 0.8
    assert [row["side"] for row in read_table("e.csv")] == ["userId"] * 40 + ["movieId"] * len(set(items))

    write_table("ask.csv", {"userId": [user for user, _ in new[::-1]], "movieId": [item for _, item in new[::-1]]})
    result_of("predict", "run", "--pairs", "ask.csv", "--out", "asked.csv")
    np.testing.assert_allclose(column(read_table("asked.csv"), "score"), column(rows, "score")[::-1], atol=1e-4)
    write_table("ask.csv", {"userId": [1, 55], "movieId": [2, 3]})
    assert "ask.csv names the node 55" in command("predict", "run", "--pairs", "ask.csv", "--overwrite")[2]


@pytest.mark.parametrize(
    ("typed", "text"),
    [
        (False, "cy,ann\nbob,cy\n"),
        (False, "user,friend\ncy,ann\nbob,cy\n"),
        (False, "target\tsource\nann\tcy\ncy\tbob\n"),
        (True, "cy\tlikes\tann\nbob\tknows\tcy\n"),
        (True, "who,how,whom\ncy,likes,ann\nbob,knows,cy\n"),
        (True, "source,target,type,score\ncy,ann,likes,1.5\nbob,cy,knows,0.5\n"),
    ],
)
def test_a_short_list_of_pairs_is_understood_from_the_graph(typed, text):
    types = {"edge_type": np.int32([0, 1]), "type_names": ("knows", "likes")} if typed else {}
    data = Dataset("three", np.int32([0, 1]), np.int32([1, 2]), 3, node_ids=np.array(["ann", "bob", "cy"]), **types)
    Path("ask.txt").write_text(text)
    src, dst, edge_type = read_pairs("ask.txt", data)
    assert (src.tolist(), dst.tolist()) == ([2, 1], [0, 2])
    assert edge_type.tolist() == [1, 0] if typed else edge_type is None
    Path("ask.txt").write_text(text.replace("ann", "zed"))
    with pytest.raises(ValueError, match="names the node 'zed'"):
        read_pairs("ask.txt", data)


@pytest.mark.parametrize(
    "text",
    ["user,item\n1,2\n", "item,user\n2,1\n", "day,item,user\n1,2,1\n", "source,target\n1,2\n", "1,2\n"],
)
def test_pairs_follow_the_names_of_the_two_sides(text):
    Path("bought.csv").write_text("user,item\n1,1\n2,2\n")
    Path("ask.csv").write_text(text)
    src, dst, _ = read_pairs("ask.csv", load("bought.csv", bipartite=True))
    assert (src.tolist(), dst.tolist()) == ([0], [3])


def test_a_knowledge_graph_is_completed_under_its_own_names():
    umls = data_path("triples/umls")
    result = result_of("train", "--data", umls, "--hidden", 32, "--epochs", 15, "--out", "run")
    assert (result["task"], result["model"], result["metric"]) == ("link", "rgcn", "mrr")
    assert result["test_metric"] > 0.5 > 0.1 > result["baseline"]
    result_of("predict", "run", "--top", 1, "--out", "p.json")
    rows, data = json.loads(Path("p.json").read_text())["predictions"], load(umls)
    src, dst, types, scores = best_links("run", data, 1)
    named = zip(data.node_ids[src].tolist(), (data.type_names[t] for t in types), data.node_ids[dst].tolist())
    assert [(row["source"], row["type"], row["target"]) for row in rows] == list(named)
    titles = {"subject": "source", "predicate": "type", "object": "target"}
    write_table("ask.csv", {title: [row[key] for row in rows[::-7]] for title, key in titles.items()})
    result_of("predict", "run", "--pairs", "ask.csv")
    np.testing.assert_allclose(column(read_table("predictions.csv"), "score"), scores[::-7], atol=1e-4)


def test_molecules_are_regressed_from_their_atom_and_bond_codes():
    status, out, err = command(
        "train", "--data", data_path("formats/ogbg_molesol"), "--hidden", 16, "--epochs", 5, "--json"
    )
    result = json.loads(out)
    assert status == 0 and "note: features: one-hot" in err and "note: edge features: one-hot" in err
    assert result["task"] == "regress" and result["test_metric"] < 0.8 * result["baseline"]
