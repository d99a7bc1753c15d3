"""A whole run: every round, its records and its result."""

import contextlib
import dataclasses
import itertools
import json
import os
import sys
from pathlib import Path
from typing import Any

import torch
from tqdm import tqdm

from gnnops.data import Dataset
from gnnops.sampling._checks import integer
from gnnops.training._group import Group, choose_device, joined
from gnnops.training._inputs.matching import match
from gnnops.training._inputs.record import check_same_data
from gnnops.training._inputs.splits import derive_seed
from gnnops.training._model.build import MakeModel
from gnnops.training._notes import kept_notes
from gnnops.training._run.checkpoint import load_checkpoint
from gnnops.training._run.experiment import Experiment
from gnnops.training._run.folder import check_libraries, claimed, latest_checkpoint, round_folders
from gnnops.training._run.loop import Loop, seed_generators
from gnnops.training._run.profile import StepProfile
from gnnops.training._run.recorder import Recorder, write_json
from gnnops.training._run.result import judge_best, summarise, warn_if_useless
from gnnops.training._run.signals import StopRequest
from gnnops.training._settings import Settings
from gnnops.training._transfers import Device

_MAY_CHANGE = ("epochs", "patience")  # they decide only when a run ends


def train(
    dataset: Dataset,
    settings: Settings | None = None,
    *,
    folder: str | os.PathLike[str] | None = None,
    resume: bool = False,
    save_every: int | None = None,
    device: Device | None = None,
    make_model: MakeModel | None = None,
    cuda_graph: bool = False,
    profile: bool = False,
    progress: bool = False,
    notes: dict[str, Any] | None = None,
) -> dict[str, Any]:
    """Trains a model, and tests the weights of the epoch with the best validation metric.

    Under `torchrun` or in a process group, every process calls it and gets the same result: the object
    that `gnnops train --json` prints. PyTorch's random state is left as it was found.

    Args:
        folder: where checkpoints and logs go. Ctrl-C, SIGTERM and SIGHUP then save before they stop the run.
        resume: continues the run in `folder`, with its settings if none are given.
        save_every: epochs between checkpoints; 10 by default.
        make_model: builds your own model from the numbers of features and outputs. It is called as
            `NodeClassifier` or `GraphClassifier` is. If it has an argument `edge_dim` or `graph_dim`, it is
            told that width, and the model is given those features.
        cuda_graph: replays the step as a CUDA graph (whole graph, one GPU).
        profile: adds the costliest operations of a few steps to the result.
        progress: says on standard error what is done to the features, and shows a bar if that is a terminal.
        notes: JSON values to keep in the checkpoints and the log.
    """
    with contextlib.ExitStack() as stack:
        warned = stack.enter_context(kept_notes())
        home = None if folder is None else Path(folder)
        settings, saved = _starting_point(home, resume, save_every, settings)
        if make_model and not resume:
            settings._refuse("make_model builds the model", "hidden", "heads", "dropout", "mode")
            settings._refuse("make_model builds the model", "residual", "norm", "pooling")
        dataset = match(dataset, saved, f"the run in {home}") if saved else dataset
        settings = settings.for_dataset(dataset)
        experiment = Experiment(dataset, settings, make_model)
        header: dict[str, Any] = {
            "settings": dataclasses.asdict(settings),
            "data": experiment.data,
            "reading": json.loads(json.dumps(dataset.options or {})),
            "notes": json.loads(json.dumps(notes or {})),
        }
        if saved:
            _check_same_settings(saved["settings"], header["settings"])
            check_same_data(saved["data"], experiment.data)
            header |= {"data": saved["data"] | experiment.data, "reading": saved["reading"]}
        reader_notes = dataset.notes
        del dataset, saved
        chosen = choose_device(device)
        group = stack.enter_context(joined(chosen))
        stack.enter_context(torch.random.fork_rng([chosen.index] if chosen.type == "cuda" else []))
        if cuda_graph:
            _check_replay(settings, experiment.data["task"], group)
        if home:
            stack.enter_context(claimed(home, group, folds=settings.folds, resume=resume, profile=profile))
        places: list[Any] = round_folders(home, settings.folds) if home else [None] * len(experiment.splits)
        begun = {k: place / "latest.pt" for k, place in enumerate(places) if resume and (place / "latest.pt").exists()}
        for index, path in begun.items():  # its weights suit what it fitted then
            earlier = load_checkpoint(path)["fitted"]
            experiment.fitted[index] |= {name: value for name, value in earlier.items() if value}
        speaks = progress and group.rank == 0
        for sentence in experiment.preprocessing if speaks else ():
            print(f"note: {sentence} (--no-preprocess turns this off)", file=sys.stderr)
        rounds = []
        for index, (fitted, place) in enumerate(zip(experiment.fitted, places)):
            feed = experiment.feed(index, group)
            seed = derive_seed(settings.seed, index + 1)
            seed_generators(seed, chosen)
            loop = Loop(experiment.model(index).to(chosen), feed, settings, group, seed, cuda_graph)
            if index in begun:
                _restore(loop, begun[index], header["settings"]["epochs"])
            recorder = profiler = None
            if home and group.rank == 0:
                recorder = Recorder(home, place, header, fitted, save_every or 10, loop.progress.history)
            if profile and index == 0:
                profiler = StepProfile(chosen, place / "trace.json" if recorder else None)
                stack.callback(profiler.close)
            title = f"{settings.model} on {experiment.data['name']}"
            title = f"fold {index + 1}/{settings.folds}" if settings.folds else title
            _fit(loop, group, header["settings"], home, recorder, profiler, title if speaks else None)
            extras = {"profile": profiler.finish()} if profiler else {}
            rounds.append(judge_best(loop, feed, header["settings"]) | experiment.counts(index) | extras)
            if recorder:
                recorder.plot(loop.progress.history, loop.progress.best_epoch)
        result = summarise(rounds, header, group, feed.traffic())
        if group.rank == 0:
            warn_if_useless(result)
        every_note = list(dict.fromkeys(itertools.chain(reader_notes, *group.collect(warned))))
        result |= {"notes": every_note, "preprocessing": experiment.preprocessing, "folder": home and str(home)}
        if home and group.rank == 0:
            write_json(home / "result.json", "result", result)
    return result


def _starting_point(
    home: Path | None, resume: bool, save_every: int | None, settings: Settings | None
) -> tuple[Settings, dict[str, Any] | None]:
    """The settings, and the checkpoint to resume from."""
    if not isinstance(settings, Settings | None):
        raise TypeError(f"settings must be a Settings, found {type(settings).__name__}")
    if home is None:
        if resume or save_every is not None:
            raise ValueError(f"{'resume' if resume else 'save_every'} needs the run's folder (--out)")
        return settings or Settings(), None
    if save_every is not None:
        integer("save_every", save_every, 1)
    check_libraries()
    if not resume:
        return settings or Settings(), None
    saved = latest_checkpoint(home)
    if settings is None:
        return Settings(**saved["settings"]), saved
    # What is left open stays as it was, even if its default has changed since.
    open_fields = [name for name, value in vars(settings).items() if value is None and name not in _MAY_CHANGE]
    return dataclasses.replace(settings, **{name: saved["settings"].get(name) for name in open_fields}), saved


def _check_same_settings(saved: dict[str, Any], settings: dict[str, Any]) -> None:
    for name, value in settings.items():
        if name not in (*_MAY_CHANGE, "allow_leaks") and value != saved.get(name):
            raise ValueError(f"cannot resume with {name} {value!r}: the run was started with {saved.get(name)!r}")


def _check_replay(settings: Settings, examples: str, group: Group) -> None:
    """A CUDA graph replays the same kernels on the same arrays, with no help from the host."""
    if group.device.type != "cuda" or group.size > 1 or examples != "node" or settings.fanouts:
        raise ValueError("cuda_graph needs a single process that trains on a whole graph's nodes on a GPU")
    if settings.model == "rgcn":
        raise ValueError("cuda_graph needs a model other than rgcn")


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
    settings: dict[str, Any],
    home: Path | None,
    recorder: Recorder | None,
    profiler: StepProfile | None,
    title: str | None,
) -> None:
    """Runs one round to its end, or until a signal stops it."""
    request, metric = StopRequest(), settings["metric"]

    def save() -> None:
        if recorder:
            recorder.save(loop.judged.state_dict(), loop.state())

    def after_step() -> None:
        if profiler:
            profiler.step()
        if recorder and recorder.due():
            save()

    done, hidden = len(loop.progress.history), None if title else True  # None hides the bar unless on a terminal
    with request if home else contextlib.nullcontext():
        with tqdm(desc=title, total=settings["epochs"], initial=done, unit="epoch", disable=hidden) as bar:
            while not loop.finished() and loop.run_epoch(lambda: bool(request.signal), after_step):
                row = loop.progress.history[-1]
                if (value := row[f"val_{metric}"]) is not None:
                    bar.set_postfix_str(f"loss {row['train_loss']:.4f}, validation {metric} {value:.4g}", False)
                bar.update()
                if recorder:
                    recorder.add(row)
                    if recorder.due(row["epoch"]) and not loop.finished():
                        save()
            save()
        # This shares a signal that came during the last evaluation. It also keeps the other processes
        # alive until the first has saved, since torchrun ends them all when one ends.
        late = group.total(torch.tensor(request.signal, device=group.device))
        if not loop.finished() or late:
            if recorder:
                with contextlib.suppress(OSError):  # after SIGHUP there is no terminal to write to
                    print(f"Stopped. The run is saved in {home}; --resume continues it.", file=sys.stderr)
            request.stop()
