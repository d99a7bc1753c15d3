"""A run's folder: checkpoints, a JSON log, TensorBoard events and a plot of the curves."""

import json
import time
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from gnnops.training._checkpoint import load_checkpoint, save_checkpoint
from gnnops.training._files import atomic_write

_VERSION = 1  # of log.json and result.json
_SAVE_SECONDS = 300  # the most work that a sudden kill can cost when epochs are long


def checkpoints_in(folder: Path, name: str) -> list[Path]:
    """The run's checkpoints of that name: its own, or one for each fold."""
    folds = sorted(folder.glob(f"fold-*/{name}"), key=lambda path: (len(str(path)), path))
    return [folder / name] if (folder / name).is_file() else folds


def latest_checkpoint(folder: Path) -> dict[str, Any]:
    """The checkpoint that holds the settings of the run in `folder`."""
    found = checkpoints_in(folder, "latest.pt")
    if not found:
        raise ValueError(f"cannot resume: {folder} holds no latest.pt")
    saved = load_checkpoint(found[0])
    if saved["settings"].get("folds") and found[0].parent == folder:
        raise ValueError(f"cannot resume: {folder} holds one fold; give the run's folder, {folder.resolve().parent}")
    return saved


def write_json(path: Path, kind: str, content: dict[str, Any]) -> None:
    with atomic_write(path) as file:
        file.write(json.dumps({"format": f"gnnops-training-{kind}", "version": _VERSION, **content}, indent=1).encode())


def check_libraries() -> None:
    """Fails before training, not after it."""
    for library in ("tensorboard", "matplotlib"):
        if find_spec(library) is None:
            raise ImportError(f"a run's logs need {library}: pip install 'gnnops[train]'")


class Recorder:
    """Writes one run (or one fold) to its folder. Only the first process has one."""

    def __init__(self, folder: Path, header: dict[str, Any], save_every: int, history: list[dict[str, Any]]):
        from torch.utils.tensorboard import SummaryWriter

        self._folder, self._header, self._save_every = folder, header, save_every
        self._saved_at = time.monotonic()
        folder.mkdir(parents=True, exist_ok=True)
        for left_by_a_kill in folder.glob(".*.partial"):
            left_by_a_kill.unlink()
        # Epochs after the last checkpoint will be run again, so their events must go.
        for events in folder.glob("events.out.tfevents.*.gnnops"):
            events.unlink()
        self._events = SummaryWriter(str(folder), filename_suffix=".gnnops")
        for row in history:
            self.add(row)

    def add(self, row: dict[str, Any]) -> None:
        for name, value in row.items():
            if name != "epoch":
                self._events.add_scalar(name, value, row["epoch"])

    def due(self, finished_epoch: int | None = None) -> bool:
        on_schedule = finished_epoch is not None and finished_epoch % self._save_every == 0
        return on_schedule or time.monotonic() - self._saved_at > _SAVE_SECONDS

    def save(self, weights: dict[str, Any], state: dict[str, Any]) -> None:
        history = state["history"]
        latest = {"epoch": len(history), "weights": weights, "state": state}
        save_checkpoint(self._folder / "latest.pt", self._header | latest)
        if state["best_weights"]:
            best = {"epoch": state["best_epoch"], "weights": state["best_weights"]}
            save_checkpoint(self._folder / "best.pt", self._header | best)
        write_json(self._folder / "log.json", "log", self._header | {"history": history})
        self._events.flush()
        self._saved_at = time.monotonic()

    def plot(self, history: list[dict[str, Any]], best_epoch: int) -> None:
        from matplotlib.figure import Figure

        figure = Figure(figsize=(9, 3.5), layout="constrained")
        epochs = [row["epoch"] for row in history]
        for axes, measure in zip(figure.subplots(1, 2), ("loss", "accuracy")):
            for colour, split in enumerate(("train", "val", "test")):
                if (key := f"{split}_{measure}") in history[0]:
                    axes.plot(epochs, [row[key] for row in history], color=f"C{colour}", label=split)
            axes.axvline(best_epoch, color="grey", linestyle=":", label="chosen")
            axes.set(xlabel="epoch", ylabel=measure)
            axes.legend()
        with atomic_write(self._folder / "curves.png") as file:
            figure.savefig(file, format="png", dpi=110)

    def close(self) -> None:
        self._events.close()
