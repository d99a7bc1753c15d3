"""The task and the metric that the labels suggest, where the user names none."""

import re

import numpy as np

from gnnops.data import Dataset
from gnnops.training._notes import note
from gnnops.training._tasks import RARE_SHARE, is_binary


def task_of(dataset: Dataset) -> str:
    """The task that the labels suggest."""
    labels = dataset.labels
    if labels is None:  # if nothing suggests links, classify reports that the labels are missing
        marks = (dataset.edge_type, dataset.edge_split, dataset.num_left)
        return "link" if dataset.node_ptr is None and any(mark is not None for mark in marks) else "classify"
    if labels.ndim == 2:
        return "multilabel" if is_binary(labels) else "regress"
    if labels.dtype.kind == "f":
        return "regress"
    _doubt_classes(dataset, labels[labels >= 0])
    return "classify"


def _doubt_classes(dataset: Dataset, known: np.ndarray) -> None:
    """Warns if the classes look like counts, prices or lists of tags."""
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
    note(f"the labels of {dataset.name} are taken as {distinct:,} classes, {doubt}")


def _has_a_long_tail(known: np.ndarray) -> bool:
    """Counts have many values that occur once or twice, however many examples there are."""
    counts = np.unique(known, return_counts=True)[1]
    return len(counts) > 200 or bool(np.mean(counts <= 2) > 0.1)


def is_unbalanced(dataset: Dataset) -> bool:
    """Whether there are two classes, and accuracy would flatter a model that never predicts the smaller."""
    labels = dataset.labels
    if labels is None or labels.ndim != 1 or dataset.num_classes != 2:
        return False
    labels = labels if dataset.train is None else labels[dataset.train]
    counts = np.bincount(labels[labels >= 0].astype(np.int64), minlength=2)
    return bool(counts.min() < RARE_SHARE * counts.sum())
