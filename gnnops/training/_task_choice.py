"""The task and the metric that the labels suggest, where the user names none."""

import re
import warnings

import numpy as np

from gnnops.data import Dataset
from gnnops.training._tasks import RARE_SHARE, Classify, is_binary, labels_of


def task_of(dataset: Dataset) -> str:
    """The task that the labels suggest."""
    made_for_links = dataset.edge_type is not None or dataset.edge_split is not None or dataset.num_left is not None
    if dataset.labels is None and dataset.node_ptr is None and made_for_links:
        return "link"
    labels = labels_of(dataset)
    if labels.ndim == 2:
        return "multilabel" if is_binary(labels) else "regress"
    if labels.dtype.kind == "f":
        return "regress"
    _doubt_classes(dataset, labels[labels >= 0])
    return "classify"


def _doubt_classes(dataset: Dataset, known: np.ndarray) -> None:
    """Counts, prices and lists of tags all read as classes."""
    distinct = len(np.unique(known))
    words = [name for name in dataset.class_names or () if isinstance(name, str)]
    lists = [name for name in words if re.search(r"\S\s*[|;]\s*\S", name)]
    if lists:
        doubt = f"such as {lists[0]!r}; if each is a list of labels, give --task multilabel"
    elif not words and distinct > 10 and (distinct > len(known) / 10 or _has_a_long_tail(known)):
        doubt = f"among {len(known):,} examples; if they are quantities, give --task regress"
    elif distinct > max(10, len(known) / 2):
        doubt = f"among {len(known):,} examples; check --label-column and --task"
    else:
        return
    warnings.warn(f"the labels of {dataset.name} are taken as {distinct:,} classes, {doubt}", stacklevel=5)


def _has_a_long_tail(known: np.ndarray) -> bool:
    """Counts have many values that occur once or twice, however many examples there are."""
    counts = np.unique(known, return_counts=True)[1]
    return len(counts) > 200 or bool(np.mean(counts <= 2) > 0.1)


def is_unbalanced(dataset: Dataset) -> bool:
    """Whether there are two classes, and accuracy would flatter a model that never predicts the smaller."""
    labels, names = Classify.read(dataset)
    labels = labels if dataset.train is None else labels[dataset.train]
    counts = np.bincount(labels[labels >= 0], minlength=2)
    return len(names) == 2 and bool(counts.min() < RARE_SHARE * counts.sum())
