"""Runs the cases of test_distributed.py in groups of two and four processes: `workers.py FOLDER`.

The processes are forked from this one, so that PyTorch is imported once and not six times.
"""

import dataclasses
import os
import signal
import sys
import weakref
from pathlib import Path

import numpy as np
import sklearn.metrics  # noqa: F401
import torch
import torch._dynamo
import torch.distributed as dist
import torch.multiprocessing

import gnnops
from gnnops.training import NodeClassifier, PartitionedGraph, Settings, train
from gnnops.training._run import loop, recorder
from tests.training.support import NODE_MODELS, communities, labelled, rings_and_stars, small

SAMPLED = {"fanouts": (3, 3), "batch_size": 15}  # 48 nodes leave a last batch of 3, for 4 processes
CASES = {model: small(model, dropout=0.0, epochs=5) for model in NODE_MODELS}
CASES |= {f"sampled {model}": small(model, dropout=0.0, epochs=2, **SAMPLED) for model in ("gcn", "gat", "sage")}
CASES |= {
    "regress": small("sage", task="regress", norm="layer"),
    "sampled multilabel": small("sage", task="multilabel", dropout=0.0, epochs=2, class_weights=True, **SAMPLED),
    "edge features": small("gat", dropout=0.0, preprocess=True, metric="roc_auc"),
}
RESUMED = {
    "partitioned": (communities, small("gat", epochs=5)),
    "budget": (communities, small("sage", fanouts=(3, 3), max_nodes=30, epochs=2)),
    "graphs": (rings_and_stars, small("gin", folds=3, batch_size=4, epochs=2)),
}


def run_case(name):
    data = labelled(communities(weighted="gcn" in name), CASES[name].get("task", "classify"))
    if name == "edge features":
        data = dataclasses.replace(data, edge_features=np.float32(np.stack([data.src % 3, data.dst % 5], 1)))
    return train(data, Settings(**CASES[name]), device="cpu")


def refusal(folder):
    """Only the first process looks at the folder, and the others must not wait for it in vain."""
    try:
        train(communities(), Settings(epochs=1), folder=folder, device="cpu")
    except ValueError as error:
        return str(error)


def exchange(owner):
    """A weighted sum over the edges, and two orders of its gradient, on this process's rows."""
    data = communities(weighted=True)
    part = PartitionedGraph(data.src, data.dst, 80, weight=data.weight, owner=owner)
    x = torch.tensor(data.features[part.nodes, :4], requires_grad=True)
    out = gnnops.spmm(part.graph, part.exchange(x))
    sent = part.bytes_sent
    (first,) = torch.autograd.grad(out.square().sum() / 2, x, create_graph=True)
    (second,) = torch.autograd.grad(first.sum(), x)
    arrays = {"out": out, "first": first, "second": second}
    return {"nodes": part.nodes.tolist(), "sent": sent} | {name: a.detach() for name, a in arrays.items()}


def interrupt_and_resume(name, folder):
    make, options = RESUMED[name]
    train(make(), Settings(**options), folder=folder / "unbroken", device="cpu")
    step, calls = loop.Loop._step, iter(range(10**6))

    def signalled(*arguments):
        if next(calls) == 1 and dist.get_rank() == 1:  # not the process that saves
            signal.raise_signal(signal.SIGTERM)
        return step(*arguments)

    loop.Loop._step, status = signalled, None
    try:
        train(make(), Settings(**options), folder=folder / "broken", device="cpu")
    except SystemExit as stop:
        status = stop.code
    loop.Loop._step = step
    train(make(), folder=folder / "broken", resume=True, device="cpu")
    return status


def features_outlive_the_partition():
    references, alive = [], []

    def make_data():
        data = communities()
        data = dataclasses.replace(data, features=data.features.copy())
        references.append(weakref.ref(data.features))
        return data

    def make_model(features, classes):
        alive.append(references[0]() is not None)
        return NodeClassifier("gcn", features, 8, classes)

    train(make_data(), Settings(epochs=1), make_model=make_model, device="cpu")
    return alive[0]


def work(rank, size, folder):
    dist.init_process_group("gloo", init_method=f"file://{folder}/store-{size}", rank=rank, world_size=size)
    results = {name: run_case(name) for name in CASES}
    results["default"] = exchange(None)
    results["last owns nothing"] = exchange(np.arange(80) % (size - 1))
    if size == 2:
        results |= {name: interrupt_and_resume(name, folder / name) for name in RESUMED}
        results["refusal"] = refusal(folder / "budget" / "unbroken")
        results["features kept"] = features_outlive_the_partition()
    torch.save(results, folder / f"{size}-{rank}.results")
    dist.destroy_process_group()


if __name__ == "__main__":
    os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
    recorder.Recorder.plot = lambda *_: None
    for size in (2, 4):
        torch.multiprocessing.start_processes(work, (size, Path(sys.argv[1])), size, start_method="fork")
