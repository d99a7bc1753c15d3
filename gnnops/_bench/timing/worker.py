"""The process that measures. It reads a job from standard input, and answers in lines of JSON."""

import contextlib
import gc
import json
import os
import pickle
import sys
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import gnnops
from gnnops._bench.cases import CALLS, OPERATORS, TRAINING, Case, Trial, blank_row
from gnnops._bench.inputs.edges import Graphs
from gnnops._bench.machine import Machine
from gnnops._bench.timing.gpu import Gpu, XlaGpu
from gnnops._bench.timing.host import Host
from gnnops._bench.timing.measure import Race, diagnose
from gnnops._bench.works import operators, preparation, search
from gnnops.data import Dataset


class Job(NamedTuple):
    cases: list[Case]
    datasets: dict[str, Dataset]
    machine: Machine
    seconds: float
    seed: int
    bandwidth: float | None = None
    #: The first case's contenders in which a worker has died.
    lost: dict[int, tuple[str, str]] | None = None


def make_trial(case: Case, graphs: Graphs) -> Trial:
    if any(peer.endswith("-compiled") for peer in case.peers):
        import torch

        torch.compiler.reset()  # after a few cases, Dynamo would give up and run eagerly
    if case.work in TRAINING:
        from gnnops._bench.works import mini_batches, training

        trials = {
            "step": training.step_trial,
            "epoch": training.epoch_trial,
            "batch": mini_batches.batch_trial,
            "sampled": mini_batches.sampled_trial,
            "hetero": mini_batches.hetero_trial,
        }
        return trials[case.work](case, graphs)
    if case.work == "message":
        from gnnops._bench.works import messages

        return messages.trial(case, graphs)
    if case.work == "research":
        from gnnops._bench.works import research

        return research.trial(case, graphs)
    if case.work == "rgcn":
        from gnnops._bench.works import relations

        return relations.trial(case, graphs)
    if case.work == "fuse":
        from gnnops._bench.works import jax_models

        return jax_models.trial(case, graphs)
    if case.work == "search":
        return search.trial(case, graphs)
    if case.work in OPERATORS:
        return operators.trial(case, graphs)
    if case.work in CALLS:
        from gnnops._bench.works import calls

        return calls.trial(case, graphs)
    return preparation.trial(case, graphs)


def _open_device(job: Job) -> Host:
    """Imports come first: they are no contender's cost, and must not meet the memory limit."""
    machine, peers = job.machine, {peer for case in job.cases for peer in case.peers}
    arrays = {case.arrays for case in job.cases}
    with_torch = "torch" in arrays or bool(peers & {"torch", "dgl", "pyg", "pyg-compiled"})
    index = int(machine.device.partition(":")[2] or 0)
    if with_torch:
        import torch

        torch.set_num_threads(machine.threads)
        if peers & {"pyg", "pyg-compiled"}:
            import torch_geometric.nn  # noqa: F401
    if "jax" in arrays:
        import jax

        jax.config.update("jax_enable_x64", any(case.dtype == "float64" for case in job.cases))
        jax.config.update("jax_default_device", jax.devices("gpu")[index] if machine.gpu else jax.devices()[0])
    gnnops.set_num_threads(machine.threads)
    if machine.gpu:
        return (XlaGpu if "jax" in arrays else Gpu)(index, machine.threads, with_torch)
    return Host(machine.threads, machine.memory)


def work(job: Job, send: Callable[..., None]) -> None:
    device = _open_device(job)
    size = min(max(1 << 28, job.machine.threads << 25), 1 << 30, job.machine.memory // 4)
    bandwidth = job.bandwidth or device.bandwidth(size)
    send(ready={"bandwidth": bandwidth, "backend": gnnops.backend(job.machine.device)})
    graphs = Graphs(device.xp, job.datasets, job.seed)
    gc.collect()
    gc.freeze()  # or a collection in mid-round would walk through all that was imported

    def race(case: Case, lost: Any) -> list[dict[str, Any]]:
        try:
            trial = make_trial(case, graphs)
        except Exception as error:
            status, detail = diagnose(error)
            return [blank_row(case, "gnnops", status, f"while making the inputs: {detail}")]
        return Race(case, trial, device, lambda number: send(running=number), lost).run(job.seconds, bandwidth)

    for number, case in enumerate(job.cases):
        with device.limited():
            rows = race(case, None if number else job.lost)
        send(rows=rows)
        gc.collect()
        device.release()  # raises if a fault has spoilt the GPU's context; the supervisor then starts afresh


def main() -> None:
    with contextlib.suppress(OSError):  # if memory does run out, this process should be the one to go
        Path("/proc/self/oom_score_adj").write_text("1000")
    warnings.filterwarnings("ignore", "Sparse (CSR|CSC|invariant)")
    with os.fdopen(os.dup(1), "w") as channel:
        os.dup2(2, 1)  # whatever a library prints stays out of the channel
        job = pickle.load(sys.stdin.buffer)  # written by the supervisor, never read from a file
        work(job, lambda **message: print(json.dumps(message), file=channel, flush=True))
