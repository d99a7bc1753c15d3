"""What a model learns about nodes or graphs. A task has a loss, metrics, a baseline and prediction columns."""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
import torch
from torch.nn import functional

from gnnops.data import Dataset
from gnnops.training import _metrics
from gnnops.training._transfers import Device, to_device

RARE_SHARE = 0.3  # two classes are unbalanced if the smaller has less than this share


class Task:
    """`read` and `fit` look at the data. An instance needs only what `fit` returned, which checkpoints keep."""

    metrics: ClassVar[tuple[str, ...]]  # the first picks the epoch by default

    def __init__(self, fitted: dict[str, Any], device: Device) -> None:
        self._fitted, self._device = fitted, device
        weights = fitted.get("weights")
        self._weights = None if weights is None else torch.tensor(weights, dtype=torch.float32, device=device)

    @staticmethod
    def read(dataset: Dataset) -> tuple[np.ndarray, list[str]]:
        """Every example's targets, and a name for each of the model's outputs."""
        raise NotImplementedError

    @staticmethod
    def strata(targets: np.ndarray) -> np.ndarray:
        """The group of each example, for a split to deal out evenly; -1 if it has no target."""
        raise NotImplementedError

    @staticmethod
    def fit(targets: np.ndarray, names: list[str], weighted: bool) -> dict[str, Any]:
        """Plain values measured on the training examples' targets."""
        raise NotImplementedError

    def goal(self, targets: np.ndarray) -> torch.Tensor:
        """Targets as `loss` takes them."""
        return to_device(targets, self._device)

    def loss(self, outputs: torch.Tensor, goal: torch.Tensor) -> torch.Tensor:
        """The sum over the examples. It never waits for the device, so that a CUDA graph can capture it."""
        raise NotImplementedError

    def predictions(self, outputs: torch.Tensor) -> np.ndarray:
        """The prediction columns: probabilities, or values in the targets' units."""
        raise NotImplementedError

    def condense(self, outputs: torch.Tensor, metrics: Sequence[str]) -> torch.Tensor:
        """As much of the outputs as these metrics need: all of them, or each example's class."""
        return outputs

    def evidence(self, condensed: torch.Tensor) -> np.ndarray:
        """What `measure` takes."""
        return condensed.cpu().numpy() if condensed.ndim == 1 else self.predictions(condensed.double())

    def measure(self, metric: str, targets: np.ndarray, evidence: np.ndarray) -> float | None:
        return _metrics.over_columns(metric, targets, evidence)

    def baseline(self, metric: str, targets: np.ndarray) -> float | None:
        """The metric of the constant guess that suits the training examples best."""
        guess = np.array(self._fitted["median" if metric == "mae" else "mean"])
        return self.measure(metric, targets, np.broadcast_to(guess, (len(targets), len(guess))))

    def reported(self, chosen: str) -> tuple[str, ...]:
        """The metrics of a result, given the one that picks the epoch."""
        return self.metrics


class Classify(Task):
    """One class for each example."""

    metrics = ("accuracy", "macro_f1", "roc_auc", "average_precision")

    @staticmethod
    def read(dataset: Dataset) -> tuple[np.ndarray, list[str]]:
        labels = _labels(dataset)
        if labels.ndim != 1 or labels.dtype.kind not in "iu":
            raise ValueError(
                f"classify needs one class per example, found {labels.dtype} labels of shape {labels.shape}"
            )
        known = labels[labels >= 0]
        if len(known) and known.min() == known.max():
            raise ValueError(f"training needs at least two classes, and every label of {dataset.name} is the same")
        names = dataset.class_names or range(labels.max(initial=-1) + 1)
        return labels.astype(np.int64), [str(name) for name in names]

    @staticmethod
    def strata(targets: np.ndarray) -> np.ndarray:
        return targets

    @staticmethod
    def fit(targets: np.ndarray, names: list[str], weighted: bool) -> dict[str, Any]:
        shares = np.bincount(targets, minlength=len(names)) / len(targets)
        weights = 1 / (np.count_nonzero(shares) * np.where(shares > 0, shares, 1))
        return {"mean": shares.tolist(), "weights": weights.tolist() if weighted else None}

    def loss(self, outputs: torch.Tensor, goal: torch.Tensor) -> torch.Tensor:
        return functional.cross_entropy(outputs, goal, self._weights, reduction="sum")

    def predictions(self, outputs: torch.Tensor) -> np.ndarray:
        return outputs.softmax(1).cpu().numpy()

    def condense(self, outputs: torch.Tensor, metrics: Sequence[str]) -> torch.Tensor:
        return outputs if any(metric in _metrics.RANKING for metric in metrics) else outputs.argmax(1)

    def measure(self, metric: str, targets: np.ndarray, evidence: np.ndarray) -> float | None:
        if metric not in _metrics.RANKING:
            return _metrics.measure(metric, targets, evidence if evidence.ndim == 1 else evidence.argmax(1))
        shares = self._fitted["mean"]
        positives = range(len(shares)) if len(shares) > 2 else [0 if shares[0] < RARE_SHARE else 1]
        return _metrics.mean(_metrics.measure(metric, targets == k, evidence[:, k]) for k in positives)

    def baseline(self, metric: str, targets: np.ndarray) -> float | None:
        """Guesses these examples' own largest class. A training set may be balanced where they are not."""
        counts = np.bincount(targets, minlength=len(self._fitted["mean"]))
        if metric in _metrics.RANKING:
            return self.measure(metric, targets, np.broadcast_to(counts, (len(targets), len(counts))))
        return self.measure(metric, targets, np.full_like(targets, counts.argmax()))

    def reported(self, chosen: str) -> tuple[str, ...]:
        # Ranking the test set once for each of many classes is left to those who ask for it.
        two_classes = len(self._fitted["mean"]) == 2
        return tuple(m for m in self.metrics if two_classes or m == chosen or m not in _metrics.RANKING)


class MultiLabel(Task):
    """Any number of labels for each example: 1, 0, or NaN where it is not known."""

    metrics = ("roc_auc", "average_precision", "macro_f1", "accuracy")

    @staticmethod
    def read(dataset: Dataset) -> tuple[np.ndarray, list[str]]:
        labels = _labels(dataset)
        if (labels.ndim == 1 and labels.dtype.kind != "f") or not is_binary(labels):
            raise ValueError(
                f"multilabel needs a column of 0, 1 or NaN for each label, which {dataset.name} lacks; "
                'load(..., label_kind="multilabel") makes them'
            )
        return _columns(labels, np.float32, dataset)

    @staticmethod
    def strata(targets: np.ndarray) -> np.ndarray:
        """Each example goes with its rarest label, so that every part of a split gets some of those."""
        positive = targets == 1
        by_rarity = positive[:, np.argsort(positive.sum(0), kind="stable")]
        return np.where(np.isnan(targets).all(1), -1, np.where(by_rarity.any(1), by_rarity.argmax(1) + 1, 0))

    @staticmethod
    def fit(targets: np.ndarray, names: list[str], weighted: bool) -> dict[str, Any]:
        ones, zeros = (targets == 1).sum(0), (targets == 0).sum(0)
        return {
            "mean": (ones / np.maximum(ones + zeros, 1)).tolist(),
            "weights": (np.maximum(zeros, 1) / np.maximum(ones, 1)).tolist() if weighted else None,
            "known": _known_per_example(targets),
        }

    def loss(self, outputs: torch.Tensor, goal: torch.Tensor) -> torch.Tensor:
        summed = functional.binary_cross_entropy_with_logits(
            outputs, goal.nan_to_num(), ~goal.isnan(), pos_weight=self._weights, reduction="sum"
        )
        return summed / self._fitted["known"]

    def predictions(self, outputs: torch.Tensor) -> np.ndarray:
        return outputs.sigmoid().cpu().numpy()

    def measure(self, metric: str, targets: np.ndarray, evidence: np.ndarray) -> float | None:
        if metric in _metrics.RANKING:
            return super().measure(metric, targets, evidence)
        return super().measure("f1" if metric == "macro_f1" else metric, targets, evidence > 0.5)


class Regress(Task):
    """One or more numbers for each example, or NaN. The model sees them standardised."""

    metrics = ("rmse", "mae", "r2")

    @staticmethod
    def read(dataset: Dataset) -> tuple[np.ndarray, list[str]]:
        labels = _labels(dataset)
        if labels.ndim == 1 and labels.dtype.kind in "iu":  # whole numbers that were read as classes
            values = np.asarray(dataset.class_names or ())
            if values.dtype.kind not in "iuf":
                raise ValueError(f"regress needs numbers, but {dataset.name} has the label {str(values[0])!r}")
            labels = np.where(labels == -1, np.nan, values[labels] if len(values) else labels)
        if np.isinf(labels).any():
            raise ValueError(f"regress needs finite targets, but {dataset.name} has an infinite one")
        return _columns(labels, np.float64, dataset)

    @staticmethod
    def strata(targets: np.ndarray) -> np.ndarray:
        return np.where(np.isnan(targets).all(1), -1, 0)

    @staticmethod
    def fit(targets: np.ndarray, names: list[str], weighted: bool) -> dict[str, Any]:
        if (empty := np.isnan(targets).all(0)).any():
            raise ValueError(f"no training example has a value for the target {names[empty.argmax()]!r}")
        deviation = np.nanstd(targets, axis=0)
        return {
            "mean": np.nanmean(targets, axis=0).tolist(),
            "median": np.nanmedian(targets, axis=0).tolist(),
            "scale": np.where(deviation > 0, deviation, 1).tolist(),
            "known": _known_per_example(targets),
        }

    def goal(self, targets: np.ndarray) -> torch.Tensor:
        return super().goal(((targets - self._fitted["mean"]) / self._fitted["scale"]).astype(np.float32))

    def loss(self, outputs: torch.Tensor, goal: torch.Tensor) -> torch.Tensor:
        errors = (outputs - goal.nan_to_num()) * ~goal.isnan()
        return errors.square().sum() / self._fitted["known"]

    def predictions(self, outputs: torch.Tensor) -> np.ndarray:
        return outputs.cpu().numpy() * np.array(self._fitted["scale"]) + self._fitted["mean"]


TASKS: dict[str, type[Task]] = {"classify": Classify, "multilabel": MultiLabel, "regress": Regress}


def _labels(dataset: Dataset) -> np.ndarray:
    if dataset.labels is None:
        other = ", or predict its edges with --task link" if dataset.node_ptr is None else ""
        raise ValueError(f"training needs labels, and {dataset.name} has none; give a table with --labels{other}")
    return dataset.labels


def is_binary(labels: np.ndarray) -> bool:
    return bool(((labels == 0) | (labels == 1) | np.isnan(labels)).all())


def _columns(labels: np.ndarray, dtype: type, dataset: Dataset) -> tuple[np.ndarray, list[str]]:
    targets: np.ndarray = labels.reshape(len(labels), -1).astype(dtype)
    return targets, [str(name) for name in dataset.label_names or range(targets.shape[1])]


def _known_per_example(targets: np.ndarray) -> float:
    """Dividing a summed loss by this, and by the examples, gives the mean over the known entries."""
    return float(np.count_nonzero(~np.isnan(targets)) / len(targets))
