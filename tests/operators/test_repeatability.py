"""The same bits on every run, at any thread count and in any order of blocks; and dropout's masks."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import gnnops
from gnnops._verify import graphs
from gnnops._verify.cases import BASIC, NAMED, TYPES, gat
from gnnops._verify.devices import Device
from gnnops._verify.trial import Trial, kept_edges
from tests import emulator
from tests.conftest import use_backend

from .tools import bits, step

LARGE = graphs.random("large", 3000, 3000, 30_000, hubs=[300, 2500, 9000])
MEDIUM = graphs.random("medium", 200, 200, 600, hubs=[40, 300, 3200])


def rough(call, edges, backend):
    """With full mantissas, so that the order of a sum shows in its bits."""
    rng = np.random.default_rng(0)
    inputs = {n: (x * rng.uniform(0.5, 1, x.shape)).astype(np.float32) for n, x in call.inputs(edges, rng).items()}
    return Trial(call, edges, backend, inputs=inputs)


def from_scratch(trial):
    """Sorts again as well."""
    if "graph" in trial.fixed:
        old = trial.fixed["graph"]
        trial.fixed["graph"] = trial.device.graph(trial.edges).with_types(old.edge_type, old.num_types)
    return bits(trial.device, step(trial))


@pytest.mark.parametrize("call", BASIC, ids=str)
def test_runs(backend, call):
    trial = rough(call, MEDIUM, backend)
    assert from_scratch(trial) == bits(backend, step(trial)) == from_scratch(trial)


@pytest.mark.parametrize("call", BASIC, ids=str)
def test_thread_counts(call):
    with use_backend("cpu") as backend:
        trial, found = rough(call, LARGE, backend), []
        try:
            for count in (1, 2, 3, 7):
                gnnops.set_num_threads(count)
                assert gnnops.get_num_threads() == count
                found.append(from_scratch(trial))
        finally:
            gnnops.set_num_threads(None)
    assert all(other == found[0] for other in found)


@pytest.mark.parametrize("call", BASIC, ids=str)
def test_shuffled_orders(emulated_backend, call):
    trial, found = rough(call, MEDIUM, emulated_backend), []
    for seed in (1, 2, 3):
        with emulator.configure(seed=seed):
            found.append(from_scratch(trial))
    assert all(other == found[0] for other in found)


def test_shuffled_orders_of_the_long_sort_and_of_clustering(emulated_backend):
    trial, found = rough(NAMED["gatv2"], LARGE, emulated_backend), []
    for seed in (1, 2):
        with emulator.configure(seed=seed):
            trial.fixed["graph"] = graph = emulated_backend.graph(LARGE).clustered()
            found.append(bits(emulated_backend, [*graph.csr(), *step(trial)]))
    assert found[0] == found[1]


def test_several_threads_on_one_graph(backend):
    trials = [
        rough(call, MEDIUM, backend) for call in (NAMED["spmm"], NAMED["gcn"], NAMED["gat"], NAMED["dot_attention"]) * 2
    ]
    expected = [from_scratch(trial) for trial in trials]
    start = threading.Barrier(len(trials))

    def work(trial):
        start.wait(60)
        return [bits(backend, step(trial)) for _ in range(2)]

    with ThreadPoolExecutor(len(trials)) as pool:
        for _ in range(2):
            shared = backend.graph(MEDIUM)  # unsorted, so the threads race to sort it
            for trial in trials:
                trial.fixed["graph"] = shared
            assert list(pool.map(work, trials)) == [[one, one] for one in expected]


@pytest.mark.parametrize("seed", [0, 1, -1, 2**32, 2**64 - 1])
def test_every_back_end_drops_the_same_entries(compiled_backend, seed):
    def masks(device):
        x = device.put(np.ones((500, 3)), "float32")
        return kept_edges(500, 2, 0.4, seed, device), device.get(gnnops.dropout(x, 0.4, seed=seed)[1])

    found = masks(compiled_backend)
    with use_backend("reference"):
        for mask, expected in zip(found, masks(Device())):
            np.testing.assert_array_equal(mask, expected)


@pytest.mark.parametrize("p", [0.1, 0.5, 0.9])
def test_masks_look_independent(reference_backend, p):
    count = 20_000
    edges = [kept_edges(count, 2, p, seed) for seed in (0, 1, 2**32)]
    entries = [gnnops.dropout(np.ones((count, 2)), p, seed=seed)[1] for seed in (3, 4)]
    columns = np.concatenate([*edges, *entries, np.roll(edges[0], 1, 0)], axis=1)
    assert np.abs(columns.mean(0) - (1 - p)).max() < 4.5 * (p * (1 - p) / count) ** 0.5
    assert np.abs(np.corrcoef(columns.T) - np.eye(columns.shape[1])).max() < 4.5 / count**0.5


def test_kinds_of_seed(backend):
    x = backend.put(np.ones(256), "float32")

    def mask(seed, x=x):
        return backend.get(gnnops.dropout(x, 0.5, seed=seed)[1]).tobytes()

    alike = [np.int32(5), np.array([5]), backend.put(5), backend.put([[5]], "uint8")]
    assert {mask(seed) for seed in alike} == {mask(5, backend.put(np.ones(256), t)) for t in TYPES} == {mask(5)}
    backend.xp.random.seed(3)
    drawn = mask(None), mask(None)
    backend.xp.random.seed(3)
    assert mask(None) == drawn[0] != drawn[1]


def test_dropping_everything(backend):
    trial = Trial(gat(self_loops=True, dropout=1.0), graphs.standard()["small"], backend)
    assert not any(backend.get(x).any() for x in step(trial))
