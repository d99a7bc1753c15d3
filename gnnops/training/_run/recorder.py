"""What a run writes: checkpoints, a JSON log, TensorBoard events and a plot of the curves."""

import json
import time
from pathlib import Path
from typing import Any

from gnnops.training._files import atomic_write, naming_failures
from gnnops.training._run.checkpoint import VERSION, write_checkpoint
from gnnops.training._run.folder import PLOT_PIXELS

_SAVE_SECONDS = 300  # the most work that a sudden kill can cost when epochs are long
_DPI = 110


def write_json(path: Path, kind: str, content: dict[str, Any]) -> None:
    with atomic_write(path) as file:
        file.write(json.dumps({"format": f"gnnops-training-{kind}", "version": VERSION, **content}, indent=1).encode())


class Recorder:
    """Writes one round to `folder`, which is the run's `home` or a fold's. Only the first process has one."""

    def __init__(
        self,
        home: Path,
        folder: Path,
        header: dict[str, Any],
        fitted: dict[str, Any],
        save_every: int,
        history: list[dict[str, Any]],
    ) -> None:
        self._folder, self._header, self._fitted, self._save_every = folder, header, fitted, save_every
        self._summaries = [home / "result.json", folder / "curves.png"]
        self._saved_at = time.monotonic()
        folder.mkdir(exist_ok=True)
        # Epochs after the last checkpoint will be run again, so their events must go.
        for events in folder.glob("events.out.tfevents.*.gnnops"):
            events.unlink()
        self._events = folder / f"events.out.tfevents.{time.time_ns()}.gnnops"
        self.add(*history)

    def add(self, *rows: dict[str, Any]) -> None:
        """Appends epochs to the events. TensorBoard's own writer runs in a thread, which would hide a full disk."""
        from tensorboard.compat.proto.event_pb2 import Event
        from tensorboard.summary.writer.record_writer import RecordWriter

        with naming_failures(self._events), self._events.open("ab") as file:
            writer = RecordWriter(file)
            if not file.tell():
                writer.write(Event(wall_time=time.time(), file_version="brain.Event:2").SerializeToString())
            for row in rows:
                event = Event(wall_time=time.time(), step=row["epoch"])
                for name, value in row.items():
                    if name != "epoch" and value is not None:
                        event.summary.value.add(tag=name, simple_value=value)
                writer.write(event.SerializeToString())

    def due(self, finished_epoch: int | None = None) -> bool:
        on_schedule = finished_epoch is not None and finished_epoch % self._save_every == 0
        return on_schedule or time.monotonic() - self._saved_at > _SAVE_SECONDS

    def save(self, weights: dict[str, Any], state: dict[str, Any]) -> None:
        history, common = state["history"], self._header | {"fitted": self._fitted}
        with atomic_write(self._folder / "latest.pt") as file:
            write_checkpoint(file, common | {"epoch": len(history), "weights": weights, "state": state})
            for outdated in self._summaries:  # they describe the checkpoint that is about to be replaced
                outdated.unlink(missing_ok=True)
        if state["best_weights"]:
            with atomic_write(self._folder / "best.pt") as file:
                write_checkpoint(file, common | {"epoch": state["best_epoch"], "weights": state["best_weights"]})
        write_json(self._folder / "log.json", "log", self._header | {"history": history})
        self._saved_at = time.monotonic()

    def plot(self, history: list[dict[str, Any]], best_epoch: int) -> None:
        from matplotlib.figure import Figure

        figure = Figure(figsize=(PLOT_PIXELS[0] / _DPI, PLOT_PIXELS[1] / _DPI), layout="constrained")
        epochs = [row["epoch"] for row in history]
        for axes, measure in zip(figure.subplots(1, 2), ("loss", self._header["settings"]["metric"])):
            for colour, split in enumerate(("train", "val", "test")):
                if (key := f"{split}_{measure}") in history[0]:
                    axes.plot(epochs, [row[key] for row in history], color=f"C{colour}", label=split)
            axes.axvline(best_epoch, color="grey", linestyle=":", label="chosen")
            axes.set(xlabel="epoch", ylabel=measure)
            axes.legend()
        with atomic_write(self._folder / "curves.png") as file:
            # The size is how a later run knows the plot as its own, so the user's style must not crop it.
            figure.savefig(file, format="png", dpi=_DPI, bbox_inches=figure.bbox_inches)
