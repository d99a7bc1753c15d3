"""`predict` and `--resume` match new data to a run's record where it plainly is the same, and refuse the rest."""

import dataclasses
import shutil

import numpy as np
import pytest

from gnnops.data import load
from gnnops.training import Settings, embed, predict, train
from tests.training.support import communities, read_table, refusal_of, result_of, small, write_table

pytestmark = pytest.mark.usefixtures("no_plots", "in_tmp_path")
GRAPH, RNG = communities(), np.random.default_rng(0)
EDGES = {"payer": GRAPH.src, "payee": GRAPH.dst, "weight": RNG.choice([1, 100], GRAPH.num_edges)}
NODES = {
    "id": np.arange(80),
    "home_town": RNG.choice(["oslo", "Rome", "San Remo"], 80),
    "member": RNG.choice(["yes", "no"], 80),
    "age": RNG.integers(18, 80, 80),
    "label": np.array(["north", "South", "east", "West"])[GRAPH.labels],
}
SMALL = ("--model", "sage", "--hidden", 8, "--epochs", 2)


def files(edges=EDGES, nodes=NODES, name="new"):
    write_table(f"{name}_edges.csv", edges)
    write_table(f"{name}_nodes.csv", nodes)
    return "--data", f"{name}_edges.csv", "--features", f"{name}_nodes.csv", "--labels", f"{name}_nodes.csv"


def trained(*flags, out="run", **tables):
    return result_of("train", *files(name="old", **tables), *SMALL, *flags, "--out", out)


def predicted(*arguments):
    result_of("predict", *arguments, "--overwrite")
    return np.array([[float(v) for name, v in row.items() if "p(" in name] for row in read_table("predictions.csv")])


def same(first, second):
    np.testing.assert_allclose(first, second, atol=2e-5)


def without(table, name):
    return {key: value for key, value in table.items() if key != name}


SHUFFLED = {name: column[np.random.default_rng(1).permutation(len(column))] for name, column in EDGES.items()}
RESPELT = {
    name.replace("_", " ").title(): np.char.swapcase(column) if column.dtype.kind == "U" else column
    for name, column in reversed(NODES.items())
}


@pytest.mark.parametrize(
    "tables", [{"edges": SHUFFLED}, {"nodes": RESPELT}, {"edges": {n: EDGES[n] for n in ("payee", "payer", "weight")}}]
)
def test_what_plainly_is_the_same_predicts_and_resumes(tables):
    trained()
    same(predicted("run", *files(**tables)), predicted("run"))
    shutil.copytree("run", "copy")
    expected = result_of("train", "--resume", "copy", "--epochs", 3)["val_loss"]
    assert result_of("train", "--resume", "run", *files(**tables), "--epochs", 3)["val_loss"] == pytest.approx(
        expected, 1e-4
    )
    same(predicted("run"), predicted("copy"))


@pytest.mark.parametrize(
    ("tables", "part"),
    [
        ({"edges": EDGES | {"weight": EDGES["weight"][::-1]}}, "edge values"),
        ({"edges": EDGES | {"payee": EDGES["payee"][::-1]}}, "edges"),
        ({"nodes": NODES | {"member": np.char.replace(NODES["member"], "no", "never")}}, "features"),
        ({"nodes": NODES | {"label": NODES["label"][::-1]}}, "labels"),
    ],
)
def test_other_data_does_not_resume(tables, part):
    trained()
    refusal_of("train", "--resume", "run", *files(**tables), cause=f"the data differ .* in {part}")


def test_weights():
    trained()
    renamed = files(without(EDGES, "weight") | {"sum": EDGES["weight"]})
    for arguments in (("predict", "run"), ("train", "--resume", "run")):
        refusal_of(*arguments, *renamed, cause="trained on edges with weights.*--weight-column")
    same(predicted("run", *renamed, "--weight-column", "sum"), predicted("run"))
    trained(out="plain", edges=without(EDGES, "weight"))
    same(predicted("plain", *files()), predicted("plain"))
    assert "trained without edge weights" in result_of("predict", "plain", *files(), "--overwrite")["notes"][-1]


def test_unseen_categories_are_counted_and_a_column_of_nothing_else_is_refused():
    trained()
    towns = np.where(np.arange(80) < 7, "Bern", NODES["home_town"])
    notes = result_of("predict", "run", *files(nodes=NODES | {"home_town": towns}))["notes"]
    assert "7 of 80 values of the feature 'home_town' are unseen categories, such as 'Bern'" in notes[-1]
    letters = files(nodes=NODES | {"member": [word[0] for word in NODES["member"]]})
    refusal_of("predict", "run", *letters, "--overwrite", cause="80 of 80 .* 'member'.*--allow-unseen")
    assert predicted("run", *letters, "--allow-unseen").shape == (80, 4)


def test_gaps_that_training_did_not_have():
    trained()
    some = files(nodes=NODES | {"age": [None, None, *NODES["age"][2:]]})
    assert "2 of 80 values of the feature 'age' are gaps" in result_of("predict", "run", *some)["notes"][-1]
    refusal_of("predict", "run", *files(nodes=NODES | {"age": [None] * 80}), "--overwrite", cause="--allow-unseen")


def test_typed_links_that_were_trained_reversed():
    write_table("facts.csv", {"head": EDGES["payer"], "tail": EDGES["payee"], "relation": EDGES["weight"]})
    result_of("train", "--data", "facts.csv", "--hidden", 32, "--epochs", 1, "--reverse", "--out", "run")
    with pytest.raises(ValueError, match="trained with --reverse"):
        embed("run", load("facts.csv"))
    result_of("predict", "run", "--embeddings", "e.npy")
    same(embed("run", load("facts.csv", reverse=True)), np.load("e.npy"))


def test_codes_that_pandas_wrote_as_floats():
    zones = RNG.integers(1, 4, 80)
    trained("--category-columns", "zone", nodes=NODES | {"zone": zones})
    same(predicted("run", *files(nodes=NODES | {"zone": zones.astype(float)})), predicted("run"))


@pytest.mark.parametrize(
    "flags", ["--reverse", "--undirected --merge max", "--feature-columns age", "--weight-column none"]
)
@pytest.mark.parametrize("is_new", [False, True])
def test_each_member_of_an_ensemble_reads_the_data_as_it_was_trained(flags, is_new):
    trained(out="a")
    trained(*flags.split(), out="b")
    data = files() if is_new else ()
    mean = (predicted("a") + predicted("b")) / 2
    same(predicted("a", "b", *data), mean)
    same(predicted("b", "a", *data), mean)


def test_weights_that_a_model_does_not_read_need_no_merging():
    trained("--undirected", edges={name: EDGES[name] for name in ("payer", "payee")})
    same(predicted("run", *files()), predicted("run"))


def test_direction_from_python():
    def read(name="old", **options):
        return load(f"{name}_edges.csv", features=f"{name}_nodes.csv", mixed_features=True, **options)

    trained(out="a")
    trained("--reverse", out="b")
    trained("--undirected", "--merge", "max", out="c")
    first, second = predicted("a"), predicted("b")
    same(predict("b", read())[0], second)
    for options in ({}, {"reverse": True}):
        same(predict(["a", "b"], read(**options))[0], (first + second) / 2)
    with pytest.raises(ValueError, match=r"every edge turned round.*leave it out"):
        predict("a", read(reverse=True))
    with pytest.raises(ValueError, match=r"run both ways.*--undirected"):
        predict("c", read())
    same(predict("c", read(undirected=True, merge="max"))[0], predicted("c"))
    with pytest.warns(UserWarning, match="run both ways"):
        predict("c", read(undirected=False))
    files({name: EDGES[name][1:] for name in ("payee", "payer", "weight")})
    with pytest.raises(ValueError, match="--columns payer,payee"):
        predict("a", read("new"))
    same(
        predict("a", read("new", columns=["payer", "payee"]))[0],
        predicted("a", *files({n: c[1:] for n, c in EDGES.items()})),
    )


def test_a_file_without_names_that_lists_the_edges_the_other_way():
    trained()
    turned = files({"source": EDGES["payee"], "target": EDGES["payer"], "weight": EDGES["weight"]})
    refusal_of("predict", "run", *turned, cause="turned round; give --reverse")
    same(predicted("run", *turned, "--reverse"), predicted("run"))


def test_sides():
    edges = {"id": EDGES["payer"], "shop": EDGES["payee"] % 9}
    trained("--bipartite", edges=edges)
    same(predicted("run", *files(dict(reversed(edges.items())))), predicted("run"))
    refusal_of("predict", "run", "--no-bipartite", "--overwrite", cause="is bipartite; pass --bipartite")


@pytest.mark.parametrize("task", ["classify", "link"])
def test_a_model_without_features_knows_its_graph_in_any_order(task):
    data = dataclasses.replace(GRAPH, features=None)
    train(data, Settings(**small("gcn", task=task, epochs=1)), folder="run")
    ends = (data.src[::-1], data.dst[::-1])[:: -1 if task == "link" else 1]
    reordered = dataclasses.replace(data, src=ends[0], dst=ends[1])
    same(embed("run", reordered), embed("run", data))
    assert train(reordered, Settings(epochs=2), folder="run", resume=True)["epochs"] == 2


@pytest.mark.parametrize("flags", ["", "--reverse", "--columns 1,2"])
def test_pairs_whose_named_columns_are_swapped(flags):
    table = {"drug": EDGES["payer"], "a cause": EDGES["payee"], "relation": np.where(EDGES["weight"] > 1, "up", "down")}
    write_table("facts.csv", table)
    result_of("train", "--data", "facts.csv", "--hidden", 32, "--epochs", 1, *flags.split(), "--out", "run")

    def scored(names):
        write_table("ask.csv", {name.upper().replace(" ", "_"): table[name][:9] for name in names})
        result_of("predict", "run", "--pairs", "ask.csv", "--overwrite")
        return read_table("predictions.csv")

    rows = scored(["a cause", "relation", "drug"])
    assert rows == scored(table)
    assert [int(row["target" if flags == "--reverse" else "source"]) for row in rows] == table["drug"][:9].tolist()


@pytest.mark.parametrize("flags", [(), ("--reverse",)])
def test_a_short_list_of_words_whose_named_columns_are_swapped(flags):
    table = {"drug": [f"n{n}" for n in GRAPH.src], "effect": np.where(EDGES["weight"] > 1, "up", "down")}
    table["cause"] = [f"n{n}" for n in GRAPH.dst]
    write_table("facts.csv", table)
    result_of("train", "--data", "facts.csv", "--header", "--type-column", 2, "--epochs", 1, *flags, "--out", "run")
    for names in (list(table), list(table)[::-1]):
        write_table("ask.csv", {name: table[name][:2] for name in names})
        result_of("predict", "run", "--pairs", "ask.csv", "--overwrite")
        assert [row["target" if flags else "source"] for row in read_table("predictions.csv")] == table["drug"][:2]


def test_codes_that_a_model_reads_as_numbers_must_be_the_same():
    data = dataclasses.replace(
        GRAPH, features=np.float32(np.arange(80) % 3)[:, None], feature_categories=(("a", "b", "c"),)
    )
    train(data, Settings(**small("gcn", preprocess=False)), folder="run")
    assert predict("run", data)[0].shape == (80, 4)
    with pytest.raises(ValueError, match="other categories"):
        predict("run", dataclasses.replace(data, feature_categories=(("b", "c", "d"),)))
