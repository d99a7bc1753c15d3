"""Real tables, and the features of edges and of graphs."""

import dataclasses

import numpy as np
import pytest
import scipy.sparse
import torch

import gnnops
from gnnops.training import Settings, load_checkpoint, predict, train
from gnnops.training._inputs import columns
from gnnops.training._inputs.columns import Columns
from tests.training.support import communities, rings_and_stars, small, with_split

pytestmark = pytest.mark.usefixtures("no_plots")
NAN = np.nan
NAMES = ("income", "member", "city")


def dense(matrix):
    return matrix.toarray() if scipy.sparse.issparse(matrix) else matrix


def test_an_encoding_is_fitted_on_the_given_rows_and_applied_to_any():
    cities = (None, None, ("Lima", "Oslo", "Rome"))
    seen = np.float32([[10, 0, 1], [30, 1, 1], [NAN, 1, 2], [10, 0, 2], [30, 0, 0], [NAN, 1, NAN], [9e9, 7, 0]])
    encoding = columns.fit(Columns(seen, NAMES, cities), np.arange(6))
    assert columns.describe(Columns(seen, NAMES, cities), encoding) == (
        "standardised 'income'; one-hot encoded 'city'; filled and flagged the gaps of 'income', 'city'"
    )
    # Another file numbers its cities differently. Lima was seen only once, and Bern never.
    new = np.float32([[40, 1, 3], [NAN, NAN, 0], [20, 0, NAN], [0, 0, 1], [0, 0, 2]])
    encoded = columns.encode(Columns(new, NAMES, (None, None, ("Bern", "Lima", "Oslo", "Rome"))), encoding)
    expected = [  # income, member, no income, no city, Oslo, Rome
        [2, 1, 0, 0, 0, 1],
        [0, 0.5, 1, 0, 0, 0],
        [0, 0, 0, 1, 0, 0],
        [-2, 0, 0, 0, 0, 0],
        [-2, 0, 0, 0, 1, 0],
    ]
    np.testing.assert_array_equal(dense(encoded), np.float32(expected), strict=True)
    assert columns.width_of(encoding) == 6


@pytest.mark.parametrize("twelve", ["12", "0012", "12.0"])
def test_a_column_keeps_its_kind_in_new_data(twelve):
    seen = Columns(np.float32([[1, 0], [2, 0], [3, 1], [4, 1]]), ("age", "zip"), (None, (twelve, "A1")))
    encoding = columns.fit(seen, np.arange(4))
    only_digits = Columns(np.float32([[2.5, 12], [2.5, 13]]), seen.names, None)
    np.testing.assert_array_equal(dense(columns.encode(only_digits, encoding)), [[0, 1, 0], [0, 0, 0]])
    with pytest.raises(ValueError, match="'age' held numbers in training, and now holds text: 'old'"):
        columns.encode(seen._replace(categories=(("30", "old"), None)), encoding)


def test_counts_of_words_stay_sparse_and_constants_stay_small():
    values = np.zeros((100, 3), np.float32)
    values[3, 0], values[:, 1] = 8, 2024
    table = Columns(values, None, None)
    np.testing.assert_array_equal(columns.encode(table, columns.fit(table, np.arange(100))), values / [8, 2024, 1])


def test_mapped_features_stay_mapped(tmp_path):
    np.save(tmp_path / "x.npy", np.float16([[100], [300]]))
    table = Columns(np.load(tmp_path / "x.npy", mmap_mode="r"), None, None)
    encoded = columns.encode(table, columns.fit(table, np.arange(2)))
    assert isinstance(encoded, np.memmap) and encoded.tolist() == [[-1], [1]]


def people():
    """Four communities. Two scores tell them apart; age and income are noise on a large scale."""
    data, rng = communities(nodes=400, edges=4000), np.random.default_rng(0)
    scores = np.stack([data.labels % 2, data.labels // 2], 1) + rng.normal(0, 0.3, (400, 2))
    features = np.c_[rng.uniform(18, 80, 400), rng.normal(5e4, 1.5e4, 400), scores].astype(np.float32)
    return with_split(dataclasses.replace(data, features=features, feature_names=("age", "income", "a", "b")))


@pytest.mark.parametrize("batches", [{}, {"fanouts": (5, 5), "half": True}])
def test_features_of_unlike_scale_are_learnt_from(batches):
    result = train(people(), Settings(epochs=60, **batches))
    assert result["test_accuracy"] > 0.9
    assert result["preprocessing"] == ["features: standardised 'age', 'income', 'a', 'b'"]


@pytest.mark.parametrize(
    ("changes", "preprocess", "is_encoded"),
    [
        ({}, False, False),
        ({"published": True}, None, False),
        ({"published": True}, True, True),
        ({"features": np.ones((400, 4), np.float32) * 3}, None, False),
        ({"features": np.ones((400, 4), np.float32) * 3, "from_table": True}, None, True),
    ],
)
def test_what_is_preprocessed(changes, preprocess, is_encoded):
    result = train(dataclasses.replace(people(), **changes), Settings(epochs=1, preprocess=preprocess))
    assert bool(result["preprocessing"]) == is_encoded


def test_columns_are_fitted_on_every_node_and_predict_fits_nothing(tmp_path):
    data = people()
    train(data, Settings(**small("sage", folds=3, epochs=2)), folder=tmp_path)
    income = load_checkpoint(tmp_path / "fold-2" / "best.pt")["fitted"]["encodings"]["features"][1]
    rows = np.float64(data.features[:, 1])
    assert (income["shift"], income["scale"]) == pytest.approx((rows.mean(), rows.std()))
    # A far richer stranger joins, and the table gains a column and changes its order.
    grown = np.c_[np.r_[data.features, [[30, 9e9, 0, 0]]][:, ::-1], np.zeros(401)]
    new = dataclasses.replace(data, num_nodes=401, features=grown, feature_names=("b", "a", "income", "age", "new"))
    np.testing.assert_allclose(predict(tmp_path, new)[0][:400], predict(tmp_path, data)[0], atol=1e-5)


def told_by_edges(data):
    """Nodes have the same features, and the class shows only in an integer code on the edges."""
    owner = data.dst if data.node_ptr is None else np.repeat(np.arange(data.num_graphs), np.diff(data.edge_ptr))
    labels = np.random.default_rng(0).permutation(len(data.labels)) % 2
    codes = np.float32(labels[owner])[:, None] * 5
    changes = {"edge_features": codes, "edge_feature_categories": (tuple(range(6)),), "labels": labels}
    return with_split(dataclasses.replace(data, features=np.ones((data.num_nodes, 2), np.float32), **changes))


@pytest.mark.parametrize(
    ("make", "options"),
    [
        (communities, small("transformer")),
        (communities, small("transformer", fanouts=(3, 3))),
        (rings_and_stars, small("gin")),
        (rings_and_stars, small("transformer")),
    ],
)
def test_edge_features_are_learnt_from(tmp_path, make, options):
    data, settings = told_by_edges(make()), Settings(**options | {"epochs": 20, "lr": 0.05, "dropout": 0.0})
    assert train(data, settings, folder=tmp_path)["test_accuracy"] > 0.85
    assert (predict(tmp_path, data)[0].argmax(1) == data.labels).mean() > 0.85
    with pytest.raises(ValueError, match=r"trained on 1 edge features, but .* has no edge features"):
        predict(tmp_path, dataclasses.replace(data, edge_features=None))


def test_edge_features_that_go_unused_are_mentioned_or_refused():
    data = told_by_edges(rings_and_stars())
    with pytest.warns(UserWarning, match="gcn does not use the edge features"):
        train(data, Settings(**small("gcn", epochs=1)))
    ignored = train(data, Settings(**small("gin", epochs=1, ignore_edge_features=True)))
    without = train(dataclasses.replace(data, edge_features=None), Settings(**small("gin", epochs=1)))
    assert ignored["train_loss"] == without["train_loss"]
    with pytest.raises(ValueError, match="gine needs edge features"):
        train(rings_and_stars(), Settings(model="gine"))


def test_your_own_model_gets_edge_features_if_it_asks():
    class Own(torch.nn.Module):
        def __init__(self, features, outputs, edge_dim):
            super().__init__()
            self.linear = torch.nn.Linear(edge_dim, outputs)

        def forward(self, x, graph, edge_x):
            return gnnops.aggregate(graph, None, self.linear(edge_x), reduce="mean")

    assert train(told_by_edges(communities()), Settings(epochs=20, lr=0.1), make_model=Own)["test_accuracy"] > 0.85


def test_a_graphs_own_features_join_its_pool():
    labels = np.random.default_rng(0).permutation(30) % 2
    own = {
        "graph_features": np.float32(300 + labels + np.arange(30) / 300)[:, None],
        "graph_feature_names": ("kelvin",),
        "labels": labels,
    }
    data = with_split(dataclasses.replace(rings_and_stars(), **own))
    assert train(data, Settings(**small("gin", epochs=30, lr=0.05, dropout=0.0)))["test_accuracy"] > 0.85


def test_targets_and_a_collections_columns_are_fitted_on_the_training_examples(tmp_path):
    data, rng = rings_and_stars(), np.random.default_rng(0)
    changes = {"features": rng.normal(100, 9, (data.num_nodes, 1)), "labels": rng.normal(size=30)}
    data = with_split(dataclasses.replace(data, **changes))
    train(data, Settings(**small("gin", epochs=1)), folder=tmp_path)
    fitted = load_checkpoint(tmp_path / "best.pt")["fitted"]
    assert fitted["encodings"]["features"][0]["shift"] == pytest.approx(data.features[: data.node_ptr[15]].mean())
    assert fitted["task"]["mean"] == pytest.approx([data.labels[:15].mean()])
