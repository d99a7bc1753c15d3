"""Small data sets and a way to call the commands, for the training tests."""

import contextlib
import csv
import dataclasses
import io
import json
import re

import numpy as np
import torch

from gnnops._cli import main
from gnnops.data import Dataset
from gnnops.training._run import loop

NODE_MODELS = ("gcn", "sage", "gat", "gatv2", "transformer")


def small(model, **more):
    """Settings that keep every model at the same few kernel widths."""
    shape = {"hidden": 4, "heads": 2} if model in ("gat", "gatv2", "transformer") else {"hidden": 8}
    return {"model": model, "epochs": 4} | shape | more


def communities(nodes=80, edges=500, weighted=False):
    """Four classes on a directed graph with duplicates, loops, and nodes that nothing enters."""
    rng = np.random.default_rng(0)
    labels = np.arange(nodes) % 4
    dst = rng.integers(nodes - 3, size=edges)
    src = rng.integers(nodes // 4, size=edges) * 4 + np.where(rng.random(edges) < 0.85, dst, dst + 1) % 4
    keep = src != dst
    src, dst = np.r_[src[keep], 5, 6].astype(np.int32), np.r_[dst[keep], 5, 6].astype(np.int32)
    features = (rng.normal(size=(nodes, 16)) + 1.5 * np.eye(16)[labels]).astype(np.float32)
    weight = rng.uniform(0.5, 2, len(src)).astype(np.float32) if weighted else None
    return Dataset("communities", src, dst, nodes, weight=weight, features=features, labels=labels)


def rings_and_stars(count=30):
    """Graphs of 4 to 9 nodes without features: only the degrees tell the two classes apart."""
    sizes = 4 + np.arange(count) // 2 % 6
    labels, node_ptr = np.arange(count) % 2, np.r_[0, np.cumsum(sizes)]
    pairs = []
    for size, star, first in zip(sizes, labels, node_ptr):
        nodes = np.arange(size)
        one_way = np.stack([nodes[1:], 0 * nodes[1:]] if star else [nodes, np.roll(nodes, 1)])
        pairs.append(first + np.hstack([one_way, one_way[::-1]]))
    src, dst = np.hstack(pairs).astype(np.int32)
    edge_ptr = np.r_[0, np.cumsum([pair.shape[1] for pair in pairs])]
    return Dataset("shapes", src, dst, int(node_ptr[-1]), labels=labels, node_ptr=node_ptr, edge_ptr=edge_ptr)


def labelled(data, task):
    """The same examples with targets for that task, which follow their classes. A few are missing."""
    if task == "classify":
        return data
    classes, rng = data.labels, np.random.default_rng(1)
    if task == "multilabel":
        targets = np.stack([classes % 2, classes == 0, classes != 1], 1).astype(np.float32)
    else:
        targets = np.stack([5e5 + 1e5 * classes, -0.01 * (classes % 2)], 1) * rng.normal(1, 0.01, (len(classes), 2))
    targets[rng.random(targets.shape) < 0.1] = np.nan
    return dataclasses.replace(data, labels=targets)


def with_split(data):
    """Half of the examples train, and a quarter each validate and test."""
    train, val, test = np.split(np.arange(len(data.labels)), [len(data.labels) // 2, len(data.labels) * 3 // 4])
    return dataclasses.replace(data, train=train, val=val, test=test)


def write_table(path, columns):
    """A CSV file from a dict of columns; None is an empty cell."""
    with open(path, "w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([columns, *zip(*columns.values())])


def read_table(path):
    with open(path, newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def at_step(monkeypatch, number, action):
    """Calls `action` just before that step of the run."""
    step, calls = loop.Loop._step, iter(range(1, 10**6))

    def counted(*arguments):
        if next(calls) == number:
            action()
        return step(*arguments)

    monkeypatch.setattr(loop.Loop, "_step", counted)


def command(*arguments):
    """Runs the command line in this process. Returns the exit status, standard output and standard error."""
    out, err = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        try:
            status = main([str(argument) for argument in arguments])
        except SystemExit as stop:
            status = stop.code
    return status or 0, out.getvalue(), err.getvalue()


def result_of(*arguments):
    status, out, err = command(*arguments, "--json")
    assert status == 0, err
    return json.loads(out)


def refusal_of(*arguments, cause):
    """The message, matching `cause`, with which the command line refuses."""
    status, _, err = command(*arguments)
    assert status == 2 and re.search(cause, err), err
    return err


def assert_same_run(first, second):
    """The two folders' checkpoints agree bit for bit in everything but the time taken."""

    def comparable(value):
        if isinstance(value, dict):
            return {key: comparable(item) for key, item in value.items() if key not in ("seconds", "notes")}
        if isinstance(value, list):
            return [comparable(item) for item in value]
        return value.cpu().numpy().tobytes() if isinstance(value, torch.Tensor) else value

    names = [sorted(path.relative_to(folder) for path in folder.rglob("*.pt")) for folder in (first, second)]
    assert names[0] == names[1] != []
    for name in names[0]:
        a, b = (comparable(torch.load(folder / name, weights_only=True)) for folder in (first, second))
        assert a == b, name
