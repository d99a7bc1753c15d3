"""Metrics, by the names that `--metric` takes. One that the examples at hand do not define is `None`."""

import statistics
import warnings
from collections.abc import Iterable

import numpy as np

RANKING = ("roc_auc", "average_precision")  # they need scores, and examples of both kinds
_ERRORS = ("rmse", "mae")
_SCIKIT_LEARN = {
    "roc_auc": "roc_auc_score",
    "average_precision": "average_precision_score",
    "rmse": "root_mean_squared_error",
    "mae": "mean_absolute_error",
    "r2": "r2_score",
}


def merit(metric: str, value: float | None) -> float:
    """A number that is larger for the better value."""
    if value is None:
        return -np.inf
    return -value if metric in _ERRORS else value


def mean(values: Iterable[float | None]) -> float | None:
    """The mean of the values that are defined."""
    defined = [value for value in values if value is not None]
    return statistics.fmean(defined) if defined else None


def measure(metric: str, truth: np.ndarray, predicted: np.ndarray) -> float | None:
    """One metric of one column."""
    if not len(truth):
        return None
    if metric == "accuracy":  # taken thrice an epoch, where scikit-learn's checks would outlast a small graph's step
        return int(np.count_nonzero(truth == predicted)) / len(truth)
    if metric in (*RANKING, "r2") and truth.min() == truth.max():
        return None
    if metric == "f1" and not truth.any() and not predicted.any():
        return None
    from sklearn import metrics

    if metric in ("f1", "macro_f1"):
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The number of unique classes")  # the choice of task has warned of this
            average = "binary" if metric == "f1" else "macro"
            return float(metrics.f1_score(truth, predicted, average=average, zero_division=0))
    return float(getattr(metrics, _SCIKIT_LEARN[metric])(truth, predicted))


def over_columns(metric: str, truth: np.ndarray, predicted: np.ndarray) -> float | None:
    """The mean of each column's metric, taken where its truth is not NaN. This is OGB's rule."""
    known = ~np.isnan(truth)
    return mean(measure(metric, truth[rows, k], predicted[rows, k]) for k, rows in enumerate(known.T))
