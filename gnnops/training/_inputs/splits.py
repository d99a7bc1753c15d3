"""Seeds, and the division of labelled examples into training, validation and test."""

import hashlib
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from gnnops.data import Dataset
from gnnops.sampling._checks import integer
from gnnops.training._notes import note


class Split(NamedTuple):
    train: np.ndarray
    val: np.ndarray
    test: np.ndarray


def derive_seed(*parts: int | str) -> int:
    """A seed that depends only on `parts`. Each step has its own, so a checkpoint needs no random state."""
    digest = hashlib.blake2b("/".join(map(str, parts)).encode(), digest_size=8).digest()
    return int.from_bytes(digest, "little") >> 1


def stratified_folds(labels: ArrayLike, folds: int, seed: int = 0) -> list[Split]:
    """`(train, val, test)` indices for each of `folds` rounds of cross-validation.

    Each class is dealt evenly over the folds. Round `k` tests on fold `k`, validates on the fold before it
    and trains on the rest, so the test fold never picks the epoch. Negative labels are left out.
    """
    labels = np.asarray(labels)
    if labels.ndim != 1 or labels.dtype.kind not in "iu":
        raise TypeError(f"labels must be a vector of integers, found {labels.dtype} of shape {labels.shape}")
    shuffled = np.random.default_rng(seed).permutation(np.flatnonzero(labels >= 0))
    if integer("folds", folds, 3) > len(shuffled):
        raise ValueError(f"{folds} folds need as many labelled examples, found {len(shuffled)}")
    fold = np.full(len(labels), -1)
    fold[shuffled[np.argsort(labels[shuffled], kind="stable")]] = np.arange(len(shuffled)) % folds
    splits = []
    for k in range(folds):
        test, val = fold == k, fold == (k - 1) % folds
        splits.append(Split(*map(np.flatnonzero, ((fold >= 0) & ~test & ~val, val, test))))
    return splits


def choose_splits(dataset: Dataset, labels: np.ndarray, folds: int | None, seed: int) -> list[Split]:
    """Folds if asked for; else the data's own split; else a seeded 60/20/20 one."""
    if folds:
        return stratified_folds(labels, folds, seed)
    if dataset.train is None:
        count = np.count_nonzero(labels >= 0)
        if count < 3:
            raise ValueError(f"training needs at least 3 labelled examples, {dataset.name} has {count}")
        return stratified_folds(labels, min(5, int(count)), seed)[:1]
    parts = []
    for name in Split._fields:
        given = getattr(dataset, name)
        ids = np.unique(np.asarray([] if given is None else given, np.int64))
        parts.append(ids[labels[ids] >= 0])
    train, val, test = parts
    if not len(val) and len(test) and len(train) >= 5:
        note(f"{dataset.name} has no validation set, so a fifth of its training set serves")
        val = train[stratified_folds(labels[train], 5, seed)[0].test]
        train = np.setdiff1d(train, val)
    for name, ids in (("train", train), ("test", test), ("val", val)):
        if not len(ids):
            raise ValueError(f"the {name} split of {dataset.name} has no labelled example; give folds instead")
    return [Split(train, val, test)]
