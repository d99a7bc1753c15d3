"""On a GPU, the host prepares the next mini-batch while the device works, and waits for it once a step."""

import dataclasses
import signal

import numpy as np
import pytest
import scipy.sparse

from gnnops.training import Settings, _transfers, train
from gnnops.training._group import Group, choose_device
from gnnops.training._run import loop as _loop
from gnnops.training._run.experiment import Experiment
from tests.emulator.counting import counted
from tests.training.support import assert_same_run, at_step, communities, labelled, rings_and_stars, small

pytestmark = pytest.mark.usefixtures("no_plots")
SAMPLED = {"fanouts": (3, 3), "batch_size": 8}
NODES = communities(weighted=True)


def loop_of(data, **options):
    settings, group = Settings(**options).for_dataset(data), Group(choose_device("cpu"))
    experiment = Experiment(data, settings)
    return _loop.Loop(experiment.model(0), experiment.feed(0, group), settings, group, 0, cuda_graph=False)


@pytest.mark.host_only
@pytest.mark.parametrize(
    ("data", "options"),
    [
        (NODES, small("sage", **SAMPLED)),
        (NODES, small("gcn", **SAMPLED, half=True)),
        (
            dataclasses.replace(labelled(communities(), "regress"), edge_features=np.ones((NODES.num_edges, 2))),
            small("gat", **SAMPLED),
        ),
        (dataclasses.replace(NODES, features=scipy.sparse.csr_array(NODES.features)), small("sage", **SAMPLED)),
        (rings_and_stars(), small("gin", folds=3, batch_size=2)),
    ],
)
def test_a_step_waits_at_most_once(emulated_torch, data, options):
    loop = loop_of(data, **options)
    loop.run_epoch(lambda: False, lambda: None)
    steps = []
    with counted() as counts:
        loop.run_epoch(lambda: False, lambda: steps.append(None))
    # Validation then reads its loss and its predictions, once each for all its batches.
    assert len(steps) >= 5 and len(counts.waits) == len(steps) + 2, counts.waits
    assert counts.launches.count("upload") >= 4 * len(steps)


def test_the_next_batch_is_loaded_before_the_last_loss_is_read(monkeypatch):
    loop, events = loop_of(NODES, **small("sage", fanouts=(3, 3), batch_size=16)), []
    for owner, name in ((loop._feed, "load"), (loop._feed, "loss"), (_transfers.Download, "read")):
        method = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *a, method=method, name=name: (events.append(name), method(*a))[1])
    loop.run_epoch(lambda: False, lambda: None)
    assert " ".join(events[:9]) == "load loss load loss load read loss read read"


@pytest.mark.emulate
def test_a_run_that_stops_with_a_loss_unread_resumes_bit_for_bit(tmp_path, monkeypatch):
    settings = Settings(**small("sage", fanouts=(3, 3), batch_size=16, epochs=2))
    train(NODES, settings, folder=tmp_path / "unbroken")
    at_step(monkeypatch, 5, lambda: signal.raise_signal(signal.SIGTERM))
    with pytest.raises(SystemExit):
        train(NODES, settings, folder=tmp_path / "broken")
    train(NODES, folder=tmp_path / "broken", resume=True)
    assert_same_run(tmp_path / "unbroken", tmp_path / "broken")


def test_a_loss_that_is_not_finite_is_never_saved():
    loop = loop_of(NODES, **small("sage", **SAMPLED))
    next(loop.judged.parameters()).data.fill_(np.nan)
    with pytest.raises(ValueError, match="the loss is nan in epoch 1"):
        loop.run_epoch(lambda: False, loop.state)
