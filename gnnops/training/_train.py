"""A whole run: every fold, its records and its result."""

import contextlib
import dataclasses
import json
import os
import statistics
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from tqdm import tqdm

import gnnops
from gnnops.data import Dataset
from gnnops.sampling._checks import integer
from gnnops.training import _records, _setup
from gnnops.training._checkpoint import load_checkpoint
from gnnops.training._group import Group, choose_device, joined, peak_memory
from gnnops.training._hops import Device
from gnnops.training._loop import Loop, seed_generators
from gnnops.training._profile import StepProfile
from gnnops.training._settings import Settings
from gnnops.training._signals import StopRequest
from gnnops.training._splits import choose_splits, derive_seed
from gnnops.training._tasks import WholeGraphTask, make_task

_MAY_CHANGE = ("epochs", "patience")  # they decide only when a run ends
_AVERAGED = ("train_loss", "val_loss", "val_accuracy", "test_loss", "test_accuracy", "seconds_per_epoch")


def train(
    dataset: Dataset,
    settings: Settings | None = None,
    *,
    folder: str | os.PathLike[str] | None = None,
    resume: bool = False,
    save_every: int | None = None,
    device: Device | None = None,
    make_model: Callable[[int, int], torch.nn.Module] | None = None,
    cuda_graph: bool = False,
    profile: bool = False,
    progress: bool = False,
    notes: dict[str, Any] | None = None,
) -> dict[str, Any]:
    """Trains a classifier, and tests the weights of the epoch with the best validation accuracy.

    Under `torchrun` or in a process group, every process calls it and gets the same result: the object
    that `gnnops train --json` prints. PyTorch's random state is left as it was found.

    Args:
        folder: where checkpoints and logs go. Ctrl-C and SIGTERM then save before they stop the run.
        resume: continues the run in `folder`, with its settings if none are given.
        save_every: epochs between checkpoints; 10 by default.
        make_model: builds your own model from the numbers of features and classes. It is called as
            `NodeClassifier` or `GraphClassifier` is.
        cuda_graph: replays the step as a CUDA graph (whole graph, one GPU).
        profile: adds the costliest operations of a few steps to the result.
        progress: shows a bar on standard error.
        notes: JSON values to keep in the checkpoints and the log.
    """
    home = None if folder is None else Path(folder)
    settings, saved = _check_folder(home, resume, save_every, settings)
    if make_model and not resume:
        settings._refuse("make_model builds the model", "hidden", "heads", "dropout", "mode")
    settings = settings.for_dataset(dataset)
    labels, data = _setup.class_labels(dataset), _setup.describe(dataset, settings)
    header: dict[str, Any] = {
        "settings": dataclasses.asdict(settings),
        "data": data,
        "notes": json.loads(json.dumps(notes or {})),
    }
    if saved:
        _check_same_run(saved, header)
    splits = choose_splits(dataset, labels, settings.folds, settings.seed)
    chosen = choose_device(device)
    gpus = [chosen.index] if chosen.type == "cuda" else []
    with joined(chosen) as group, torch.random.fork_rng(gpus):
        task = make_task(_setup.prepare(dataset, settings, data), settings, group)
        del dataset  # a process of a partitioned run needs only its own rows from here on
        if cuda_graph and not (gpus and group.size == 1 and isinstance(task, WholeGraphTask)):
            raise ValueError("cuda_graph needs a single process that trains on a whole graph on a GPU")
        results = []
        for fold, split in enumerate(splits, 1):
            seed = derive_seed(settings.seed, fold)
            seed_generators(seed, chosen)
            if make_model is None:
                model = _setup.build_model(settings, data)
            else:
                model = make_model(data["num_features"], len(data["classes"]))
            task.use(split, labels)
            loop = Loop(model.to(chosen), task, settings, group, seed, cuda_graph)
            place = home and (home / f"fold-{fold}" if settings.folds else home)
            if place and resume and (place / "latest.pt").exists():
                _restore(loop, place / "latest.pt", header["settings"]["epochs"])
            title = f"fold {fold}/{len(splits)}" if settings.folds else f"{settings.model} on {data['name']}"
            shown = title if progress and group.rank == 0 else None
            results.append(_fit(loop, group, header, place, save_every or 10, shown, profile and fold == 1))
        result = _summarise(results, header, group, task.traffic()) | {"folder": home and str(home)}
        if home and group.rank == 0:
            _records.write_json(home / "result.json", "result", result)
    return result


def _check_folder(
    home: Path | None, resume: bool, save_every: int | None, settings: Settings | None
) -> tuple[Settings, dict[str, Any] | None]:
    if not isinstance(settings, Settings | None):
        raise TypeError(f"settings must be a Settings, found {type(settings).__name__}")
    if home is None:
        if resume or save_every is not None:
            raise ValueError(f"{'resume' if resume else 'save_every'} needs the run's folder (--out)")
        return settings or Settings(), None
    if save_every is not None:
        integer("save_every", save_every, 1)
    _records.check_libraries()
    if resume:
        saved = _records.latest_checkpoint(home)
        return settings or Settings(**saved["settings"]), saved
    if _records.checkpoints_in(home, "latest.pt") or _records.checkpoints_in(home, "best.pt"):
        raise ValueError(f"{home} already holds a run: continue it with --resume, or choose another folder")
    return settings or Settings(), None


def _check_same_run(saved: dict[str, Any], header: dict[str, Any]) -> None:
    for name, value in header["settings"].items():
        if name not in _MAY_CHANGE and value != (old := saved["settings"].get(name)):
            raise ValueError(f"cannot resume with {name} {value!r}: the run was started with {old!r}")
    for name, value in header["data"].items():
        if name != "name" and value != saved["data"].get(name):
            raise ValueError(f"cannot resume: the data differ from {saved['data'].get('name')} in {name}")


def _restore(loop: Loop, path: Path, epochs: int) -> None:
    try:
        loop.restore(load_checkpoint(path)["state"])
    except (KeyError, RuntimeError) as error:
        raise ValueError(f"cannot resume: {path} does not hold this model's training state ({error})") from error
    if (done := len(loop.progress.history)) > epochs:
        raise ValueError(f"cannot resume with epochs {epochs}: {path} has already run {done}")


def _fit(
    loop: Loop,
    group: Group,
    header: dict[str, Any],
    folder: Path | None,
    save_every: int,
    title: str | None,
    profile: bool,
) -> dict[str, Any]:
    """Runs one fold to its end, then tests its best weights."""
    recorder = profiler = None
    request = StopRequest()

    def save() -> None:
        if recorder:
            recorder.save(loop.judged.state_dict(), loop.state())

    def after_step() -> None:
        if profiler:
            profiler.step()
        if recorder and recorder.due():
            save()

    with contextlib.ExitStack() as stack:
        if folder:
            stack.enter_context(request)
        if folder and group.rank == 0:
            recorder = _records.Recorder(folder, header, save_every, loop.progress.history)
            stack.callback(recorder.close)
        if profile:
            profiler = StepProfile(group.device, folder / "trace.json" if folder and recorder else None)
            stack.callback(profiler.close)
        total, done = header["settings"]["epochs"], len(loop.progress.history)
        bar = stack.enter_context(tqdm(desc=title, total=total, initial=done, unit="epoch", disable=not title))
        while not loop.finished() and loop.run_epoch(lambda: bool(request.signal), after_step):
            row = loop.progress.history[-1]
            bar.set_postfix_str(f"loss {row['train_loss']:.4f}, validation {row['val_accuracy']:.1%}", False)
            bar.update()
            if recorder:
                recorder.add(row)
                if recorder.due(row["epoch"]) and not loop.finished():
                    save()
        save()
        bar.close()
        # This shares a signal that came during the last evaluation. It also keeps the other processes
        # alive until the first has saved, since torchrun ends them all when one ends.
        late = group.total(torch.tensor(request.signal, device=group.device))
        if not loop.finished() or late:
            if recorder:
                home = folder.parent if folder and header["settings"]["folds"] else folder
                print(f"Stopped. The run is saved in {home}; --resume continues it.", file=sys.stderr)
            request.stop()
    result = _test_best(loop)
    if profiler:
        result["profile"] = profiler.finish()
    if recorder:
        recorder.plot(loop.progress.history, loop.progress.best_epoch)
    return result


def _test_best(loop: Loop) -> dict[str, Any]:
    history, best_epoch = loop.progress.history, loop.progress.best_epoch
    best = history[best_epoch - 1]
    if "test_accuracy" not in best:
        loop.judged.load_state_dict(loop.progress.best_weights)
        best = best | loop.evaluate(["test"])
    return {
        **{name: best[name] for name in ("test_accuracy", "test_loss", "val_accuracy", "val_loss")},
        "train_loss": history[-1]["train_loss"],
        "epochs": len(history),
        "best_epoch": best_epoch,
        "seconds_per_epoch": statistics.median(row["seconds"] for row in history),  # the first one compiles
    }


def _summarise(
    folds: list[dict[str, Any]], header: dict[str, Any], group: Group, traffic: dict[str, int]
) -> dict[str, Any]:
    result = folds[0]
    if len(folds) > 1:
        result = {name: statistics.fmean(fold[name] for fold in folds) for name in _AVERAGED}
        result["test_accuracy_std"] = statistics.stdev(fold["test_accuracy"] for fold in folds)
        result |= {"profile": folds[0].pop("profile")} if "profile" in folds[0] else {}
        result["folds"] = folds
    counts = {"peak_memory_bytes": peak_memory(), "gradient_bytes": group.gradient_bytes} | traffic
    if group.device.type == "cuda":
        counts["peak_device_memory_bytes"] = torch.cuda.max_memory_allocated(group.device)
    per_process = group.gather(counts)
    return result | {
        "data": header["data"]["name"],
        "model": header["settings"]["model"],
        "backend": gnnops.backend(str(group.device)),
        "device": str(group.device),
        "processes": group.size,
        "peak_memory_bytes": max(process["peak_memory_bytes"] for process in per_process),
        "per_process": per_process,
        "settings": header["settings"],
    }
