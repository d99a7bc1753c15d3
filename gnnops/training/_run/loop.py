"""The training loop of one model on one split."""

import functools
import itertools
import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn

from gnnops.training._feeds.labelled import Feed
from gnnops.training._group import Group
from gnnops.training._inputs.splits import derive_seed
from gnnops.training._metrics import merit
from gnnops.training._model.build import decayed_parameters
from gnnops.training._run.replay import ReplayedStep
from gnnops.training._settings import Settings, filled, learning_rate
from gnnops.training._transfers import Download, to_device, uploading_ahead


def seed_generators(seed: int, device: torch.device) -> None:
    # Not torch.manual_seed, which visits every kind of device and costs a good part of a small epoch.
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        torch.cuda.default_generators[device.index].manual_seed(seed)


def _average(decay: float, averages: Any, weights: Any, count: Any) -> None:
    """The decay starts low, or a short run's average would be little more than its initial weights."""
    get_ema_multi_avg_fn(min(decay, (1 + int(count)) / (10 + int(count))))(averages, weights, count)


@dataclass
class Progress:
    """How far a run has come. With the model, the optimiser and the average, it is the run's whole state."""

    history: list[dict[str, Any]] = field(default_factory=list)  # one row for each finished epoch
    best_epoch: int = 0
    best_weights: dict[str, torch.Tensor] = field(default_factory=dict)
    # Within the unfinished epoch:
    steps: int = 0
    loss: float = 0.0
    examples: int = 0
    seconds: float = 0.0


class Loop:
    """Takes steps and judges epochs. It can be saved and restored between any two steps."""

    def __init__(
        self,
        model: torch.nn.Module,
        feed: Feed,
        settings: Settings,
        group: Group,
        seed: int,
        cuda_graph: bool,
    ) -> None:
        self.progress = Progress()
        self._model, self._feed, self._group, self._seed = model, feed, group, seed
        self._settings = filled(settings)
        always = ("accuracy",) if settings.task == "classify" else ()  # the one metric that costs nothing
        self._monitored: dict[str, tuple[str, ...]] = dict.fromkeys(feed.monitored, always)
        self._monitored["val"] = tuple(dict.fromkeys([*always, self._settings.metric]))
        self._parameters: list[Any] = [p for p in model.parameters() if p.requires_grad]
        decayed = {id(p) for p in decayed_parameters(model)}
        groups: list[dict[str, Any]] = [
            {
                "params": [p for p in self._parameters if id(p) in decayed],
                "weight_decay": settings.weight_decay,
            },
            {"params": [p for p in self._parameters if id(p) not in decayed]},
        ]
        # A replayed step sees a new rate only if the rate lives in device memory.
        self._rate = torch.tensor(settings.lr, device=group.device)
        self._optimizer = torch.optim.Adam(
            [g for g in groups if g["params"]], lr=self._rate, fused=True, capturable=cuda_graph
        )
        self._average = None
        if settings.ema:
            self._average = AveragedModel(model, multi_avg_fn=functools.partial(_average, settings.ema))
        self.judged = model if self._average is None else self._average.module
        self._unread: Download | None = None  # the latest step's loss
        self._replay = ReplayedStep(lambda: self._step_alone(())) if cuda_graph else None

    def state(self) -> dict[str, Any]:
        self._read_loss()
        return vars(self.progress) | {
            "model": self._model.state_dict(),
            "optimizer": self._optimizer.state_dict()["state"],
            "average": None if self._average is None else self._average.state_dict(),
        }

    def restore(self, state: dict[str, Any]) -> None:
        self.progress = Progress(**{name: state[name] for name in vars(self.progress)})
        self._model.load_state_dict(state["model"])
        self._optimizer.load_state_dict(self._optimizer.state_dict() | {"state": state["optimizer"]})
        for group in self._optimizer.param_groups:
            group["lr"] = self._rate  # loading replaced it with a copy
        if self._average is not None:
            self._average.load_state_dict(state["average"])

    def finished(self) -> bool:
        epochs, patience = len(self.progress.history), self._settings.patience
        return epochs >= self._settings.epochs or bool(patience and epochs - self.progress.best_epoch >= patience)

    def run_epoch(self, wants_stop: Callable[[], bool], after_step: Callable[[], None]) -> bool:
        """Runs the rest of the current epoch. Returns False if a process asked to stop before its end."""
        progress, group = self.progress, self._group
        epoch, start = len(progress.history), time.perf_counter()
        rate = learning_rate(self._settings, epoch)
        self._rate.fill_(rate)
        self._model.train()
        batches = itertools.islice(self._feed.batches(derive_seed(self._seed, epoch)), progress.steps, None)
        with uploading_ahead(group.device):
            loaded = map(self._feed.load, batches)
            batch = next(loaded, None)
            while progress.examples < self._feed.num_train:
                seed_generators(derive_seed(self._seed, epoch, progress.steps, group.rank), group.device)
                loss, totals = self._step(batch, wants_stop)
                if self._average is not None:
                    self._average.update_parameters(self._model)
                # The device is busy with this step while the host samples the next and reads the last one's loss.
                del batch
                batch = next(loaded, None)
                self._read_loss()
                self._unread = loss
                count, stop = totals()
                progress.steps += 1
                progress.examples += count
                progress.seconds += time.perf_counter() - start
                after_step()
                if stop:
                    return False
                start = time.perf_counter()
        self._read_loss()
        row = {"epoch": epoch + 1, "lr": rate} | self.evaluate(self._monitored)
        row["train_loss"] = progress.loss / progress.examples  # as optimised, with dropout
        row["seconds"] = progress.seconds + time.perf_counter() - start
        self._end_epoch(row)
        return True

    def evaluate(self, wanted: dict[str, tuple[str, ...]], final: bool = False) -> dict[str, Any]:
        """The loss and the wanted metrics of each named part of the split, under keys such as `val_loss`."""
        self._group.copy_from_first(self.judged.buffers())  # each process has its own running statistics
        self.judged.eval()
        with torch.no_grad(), uploading_ahead(self._group.device):
            row = self._feed.evaluate(self.judged, wanted, final)
        for name in wanted:
            self._check_finite(f"{name} loss", row[f"{name}_loss"])
        return row

    def _read_loss(self) -> None:
        if self._unread is not None:
            loss, self._unread = self._unread.read()[0], None
            self._check_finite("loss", loss)
            self.progress.loss += loss

    def _check_finite(self, name: str, loss: float) -> None:
        if not math.isfinite(loss):
            epoch = len(self.progress.history) + (not self.finished())
            raise ValueError(
                f"the {name} is {loss} in epoch {epoch}: lower the learning rate, or look for NaN or very "
                "large values in the features and edge weights"
            )

    def _end_epoch(self, row: dict[str, Any]) -> None:
        def standing(row: dict[str, Any]) -> tuple[float, float]:
            metric = self._settings.metric
            return merit(metric, row[f"val_{metric}"]), -row["val_loss"]

        old = self.progress
        self.progress = new = Progress(old.history, old.best_epoch, old.best_weights)
        new.history.append(row)
        if not old.best_epoch or standing(row) > standing(old.history[old.best_epoch - 1]):
            new.best_epoch = row["epoch"]
            new.best_weights = {name: value.clone() for name, value in self.judged.state_dict().items()}

    def _step(self, batch: Any, wants_stop: Callable[[], bool]) -> tuple[Download, Callable[[], tuple[int, bool]]]:
        """Launches one step, without waiting for it.

        Returns its summed loss, and a function for its examples and any wish to stop, all over every process.
        """
        if self._group.size == 1:
            loss, count = self._replay() if self._replay else self._step_alone(batch)
            return Download(loss.view(1)), lambda: (count, wants_stop())
        self._optimizer.zero_grad()
        loss, count = (None, 0) if batch is None else self._feed.loss(self._model, batch)  # others may have more to do
        # The count travels in two parts, since float32 holds integers only up to 2^24.
        numbers = to_device(np.array([0, *divmod(count, 4096), wants_stop()], np.float32), self._group.device)
        if loss is not None:
            loss.backward()
            numbers[0] = loss.detach()
        numbers = self._group.sum_gradients(self._parameters, numbers)
        examples = numbers[1] * 4096 + numbers[2]
        for parameter in self._parameters:
            parameter.grad /= examples
        self._optimizer.step()
        sums = Download(numbers)

        def totals() -> tuple[int, bool]:
            _, high, low, stop = sums.read()
            return int(high) * 4096 + int(low), bool(stop)

        return sums, totals

    def _step_alone(self, batch: Any) -> tuple[Any, int]:
        """Never waits for the device, so that it can be captured."""
        self._optimizer.zero_grad()
        loss, count = self._feed.loss(self._model, batch)
        (loss / count).backward()
        self._optimizer.step()
        return loss.detach(), count
