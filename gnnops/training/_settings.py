"""Everything that decides the result of a run, with each model's defaults."""

import dataclasses
import math
from dataclasses import dataclass
from numbers import Real
from typing import Any

from gnnops.data import Dataset
from gnnops.sampling._checks import integer
from gnnops.training import _fusegnn

_PLAIN = {"layers": 2, "dropout": 0.5, "lr": 0.01, "weight_decay": 5e-4}
_ATTENTION = {"layers": 2, "hidden": 8, "heads": 8, "dropout": 0.6, "lr": 0.005, "weight_decay": 5e-4}
_POOLED = {"layers": 3, "hidden": 64, "dropout": 0.5, "lr": 0.003, "weight_decay": 0.0, "epochs": 50}
_NODE_DEFAULTS: dict[str, dict[str, Any]] = {
    "gcn": _PLAIN | {"hidden": 16},
    "sage": _PLAIN | {"hidden": 64},
    "gat": _ATTENTION,
    "gatv2": _ATTENTION,
    "transformer": _ATTENTION,
}
_GRAPH_DEFAULTS: dict[str, dict[str, Any]] = {"gin": _POOLED, "gcn": _POOLED}
_CHOICES = {
    "schedule": ("constant", "step"),
    "flow": ("source_to_target", "target_to_source"),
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
)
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
    flow: str = "source_to_target"
    mode: str | None = None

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
        for name, choices in _CHOICES.items():
            if getattr(self, name) not in choices:
                found = getattr(self, name)
                raise ValueError(f"{name} must be one of {', '.join(filter(None, choices))}, found {found!r}")
        if self.fanouts is not None:
            plain["fanouts"] = tuple(integer("a fanout", fanout, -1) for fanout in self.fanouts)
            if not plain["fanouts"]:
                raise ValueError("fanouts must hold one count for each layer, found none")
        if self.model is not None:
            plain["model"] = str(self.model).lower().replace("graphsage", "sage")
        for name, value in plain.items():
            object.__setattr__(self, name, value)

    def for_dataset(self, dataset: Dataset) -> "Settings":
        """A copy with the defaults filled in. Raises `ValueError` for a field that this run cannot use."""
        pooled = dataset.node_ptr is not None
        table = _GRAPH_DEFAULTS if pooled else _NODE_DEFAULTS
        model = self.model or next(iter(table))
        if model not in table:
            job = "graph" if pooled else "node"
            raise ValueError(f"model must be one of {', '.join(table)} for {job} classification, found {model!r}")
        defaults: dict[str, Any] = {"model": model, "epochs": 200} | table[model]
        if "heads" not in defaults:
            self._refuse(f"{model} has no attention", "heads")
        if self.schedule == "step":
            defaults |= {"lr_step": 50, "lr_decay": 0.5}
        else:
            self._refuse("the schedule is constant; choose the step schedule", "lr_step", "lr_decay")
        budgeted = bool(self.max_nodes or self.max_edges)
        if pooled:
            self._refuse("graph classification uses whole graphs and gnnops's own models", "fanouts", "mode")
            defaults |= {} if budgeted else {"batch_size": 32}
            defaults |= {"folds": 10} if dataset.train is None else {}
        elif self.mode:
            unused = ("fanouts", "batch_size", "max_nodes", "max_edges")
            self._refuse("fuseGNN's models train on the whole graph", *unused)
            defaults |= _fusegnn.defaults(model, dataset.name, self.layers)
        elif self.fanouts or self.batch_size or budgeted:
            layers = len(self.fanouts) if self.fanouts else self.layers or defaults["layers"]
            if self.layers not in (None, layers):
                raise ValueError(f"fanouts must hold one count for each of {self.layers} layers, found {layers}")
            defaults |= {"layers": layers, "fanouts": (25,) + (10,) * (layers - 1)}
            defaults |= {} if budgeted else {"batch_size": 1024}
        if self.half and not (pooled or "fanouts" in defaults):
            raise ValueError("half stores features for mini-batches; give fanouts or batch_size too")
        return dataclasses.replace(self, **{k: v for k, v in defaults.items() if getattr(self, k) is None})

    def _refuse(self, reason: str, *names: str) -> None:
        for name in names:
            if getattr(self, name) is not None:
                raise ValueError(f"{name} cannot be used here: {reason}")


def filled(settings: Settings) -> Any:
    """Tells the type checker that `for_dataset` has replaced the Nones that this run reads."""
    return settings


def learning_rate(settings: Settings, epoch: int) -> float:
    """The rate in an epoch, counted from 0."""
    s = filled(settings)
    return s.lr * s.lr_decay ** (epoch // s.lr_step) if s.schedule == "step" else s.lr
