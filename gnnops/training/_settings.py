"""Everything that decides the result of a run."""

import dataclasses
import math
from dataclasses import dataclass
from numbers import Real
from typing import Any

from gnnops.data import Dataset
from gnnops.sampling._checks import integer
from gnnops.training._defaults import defaults_for

_CHOICES = {
    "task": (None, "classify", "multilabel", "regress", "link"),
    "norm": (None, "none", "layer", "batch"),
    "pooling": (None, "scaled", "sum", "mean"),
    "schedule": ("constant", "step"),
    "flow": (None, "source_to_target", "target_to_source", "both"),
    "mode": (None, "geo", "ref", "gas", "gar"),
}
_COUNTS = (
    "epochs",
    "layers",
    "hidden",
    "heads",
    "lr_step",
    "patience",
    "batch_size",
    "max_nodes",
    "max_edges",
    "negatives",
)
_SWITCHES = ("class_weights", "preprocess", "residual", "ignore_edge_features", "allow_leaks")
_REALS = {
    "dropout": ("at least 0 and below 1", lambda v: 0 <= v < 1),
    "lr": ("positive and finite", lambda v: 0 < v < math.inf),
    "weight_decay": ("at least 0 and finite", lambda v: 0 <= v < math.inf),
    "lr_decay": ("above 0 and at most 1", lambda v: 0 < v <= 1),
    "ema": ("above 0 and below 1", lambda v: 0 < v < 1),
}


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The model and how to train it. Each field is also a flag of `gnnops train`.

    A field left as `None` takes the model's default or, if it has none, turns its feature off.
    """

    model: str | None = None
    layers: int | None = None
    hidden: int | None = None
    heads: int | None = None
    dropout: float | None = None
    epochs: int | None = None
    seed: int = 0
    lr: float | None = None
    weight_decay: float | None = None
    schedule: str = "constant"
    lr_step: int | None = None
    lr_decay: float | None = None
    patience: int | None = None
    ema: float | None = None
    folds: int | None = None
    fanouts: tuple[int, ...] | None = None
    batch_size: int | None = None
    max_nodes: int | None = None
    max_edges: int | None = None
    half: bool = False
    flow: str | None = None
    mode: str | None = None
    task: str | None = None
    metric: str | None = None
    class_weights: bool | None = None
    preprocess: bool | None = None
    residual: bool | None = None
    norm: str | None = None
    pooling: str | None = None
    negatives: int | None = None
    ignore_edge_features: bool | None = None
    allow_leaks: bool | None = None

    def __post_init__(self) -> None:
        # Values become plain Python ones, since a checkpoint can hold no others.
        plain: dict[str, Any] = {"seed": integer("seed", self.seed, 0, 2**63), "half": bool(self.half)}
        for name, low in [*((name, 1) for name in _COUNTS), ("folds", 3)]:
            if getattr(self, name) is not None:
                plain[name] = integer(name, getattr(self, name), low)
        for name, (expected, holds) in _REALS.items():
            if (value := getattr(self, name)) is not None:
                if not isinstance(value, Real):
                    raise TypeError(f"{name} must be a number, found {value!r}")
                if not holds(value):
                    raise ValueError(f"{name} must be {expected}, found {value}")
                plain[name] = float(value)
        for name in _SWITCHES:
            if (value := getattr(self, name)) is not None:
                if value not in (True, False):
                    raise TypeError(f"{name} must be True or False, found {value!r}")
                plain[name] = bool(value)
        for name, choices in _CHOICES.items():
            if getattr(self, name) not in choices:
                found = getattr(self, name)
                raise ValueError(f"{name} must be one of {', '.join(filter(None, choices))}, found {found!r}")
        if self.fanouts is not None:
            plain["fanouts"] = tuple(integer("a fanout", fanout, -1) for fanout in self.fanouts)
            if not plain["fanouts"]:
                raise ValueError("fanouts must hold one count for each layer, found none")
        if self.model is not None:
            plain["model"] = str(self.model).lower().replace("graphsage", "sage").replace("r-gcn", "rgcn")
        if self.metric is not None:
            plain["metric"] = str(self.metric).lower().replace("-", "_")
        for name, value in plain.items():
            object.__setattr__(self, name, value)

    def for_dataset(self, dataset: Dataset) -> "Settings":
        """A copy with the defaults filled in. Raises `ValueError` for a field that this run cannot use."""
        defaults = defaults_for(self, dataset)
        return dataclasses.replace(self, **{k: v for k, v in defaults.items() if getattr(self, k) is None})

    def _refuse(self, reason: str, *names: str) -> None:
        for name in names:
            if (value := getattr(self, name)) is not None and value is not False:
                raise ValueError(f"{name} cannot be used here: {reason}")


def filled(settings: Settings) -> Any:
    """Tells the type checker that `for_dataset` has replaced the Nones that this run reads."""
    return settings


def learning_rate(settings: Settings, epoch: int) -> float:
    """The rate in an epoch, counted from 0."""
    s = filled(settings)
    return s.lr * s.lr_decay ** (epoch // s.lr_step) if s.schedule == "step" else s.lr
