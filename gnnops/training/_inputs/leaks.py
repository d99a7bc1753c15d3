"""Data on which a test score would mean nothing: examples that are trained on too, and features that copy the label."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import scipy.sparse

from gnnops.data import Dataset
from gnnops.training._inputs.columns import Columns
from gnnops.training._inputs.splits import Split
from gnnops.training._notes import note

# Among fewer examples, or fewer outside the commonest label, a column can agree with the labels by chance.
_FEWEST, _FEWEST_OTHERS = 20, 5
_FEWEST_STEPS = 10  # the values of a column that follows a target, such as its logarithm or its rounding
_SCREENED, _SCREENED_OF_A_CLASS = 256, 4  # the rows that a column must pass before all of it is read


def check_leaks(
    dataset: Dataset, fields: list[str], split: Split, targets: np.ndarray, task: str, allowed: bool
) -> None:
    """`fields` are the feature matrices that the model reads, and `weight` if it reads the edges' weights."""
    for leak in _leaks(dataset, fields, split, targets, task):
        if not allowed:
            raise ValueError(f"{leak}, or pass --allow-leaks (allow_leaks=True) to go on regardless")
        note(leak)
    for name, ids in (("training", split.train), ("test", split.test)):
        if shared := len(np.intersect1d(ids, split.val)):
            note(f"{shared:,} of the {len(split.val):,} validation examples, which pick the epoch, are {name} ones too")


def _leaks(dataset: Dataset, fields: list[str], split: Split, targets: np.ndarray, task: str) -> Iterator[str]:
    if shared := len(np.intersect1d(split.train, split.test)):
        overlap = f"{shared:,} of the {len(split.test):,} test examples are training examples too"
        yield f"the test set overlaps the training set: {overlap}; mend the split, or draw a new one with --folds"
    labelled = np.unique(np.concatenate(split))
    examined = ((name, rows) for name in fields for rows in _examined_rows(dataset, name))
    for field, rows in examined:
        is_weight = field == "weight"
        table = Columns(np.c_[dataset.weight], None, None) if is_weight else Columns.of(dataset, field)
        for target in targets.reshape(len(targets), -1).T:
            ids = labelled[~np.isnan(target[labelled]) & (rows[labelled] >= 0)]
            columns = _copies(table.values, rows[ids], target[ids], task != "regress", np.isin(ids, split.test))
            if len(columns) and is_weight:
                yield "the edges' weight gives the label away; leave it out, as with --weight-column none"
            elif len(columns):
                titles = ", ".join(map(table.title, columns[:6]))
                flag = f"--{field.removesuffix('s').replace('_', '-')}-columns"
                yield f"the feature {titles} gives the label away; leave it out, as with {flag}"
            elif task != "regress":
                _note_deciding_categories(table, rows[ids], target[ids])


def _note_deciding_categories(table: Columns, rows: np.ndarray, target: np.ndarray) -> None:
    """Words that each belong to one class may be its cause, as a sector can be, or its result, as a refund's reason."""
    for column in (column for column, words in enumerate(table.categories or ()) if words):
        codes = np.nan_to_num(table.values[rows, column], nan=-1)
        _, first, groups = np.unique(codes, return_index=True, return_inverse=True)
        # A word that occurs once agrees with its label whatever that is.
        repeated = np.delete(target, first)
        if (target == target[first][groups]).all() and len(repeated) >= _FEWEST and _has_others(repeated):
            note(f"the feature {table.title(column)} alone settles a label; if it is known only later, leave it out")


def _has_others(target: np.ndarray) -> bool:
    return len(target) - np.unique(target, return_counts=True)[1].max() >= _FEWEST_OTHERS


def _examined_rows(dataset: Dataset, field: str) -> Iterator[np.ndarray]:
    """A row of this matrix for each example, or -1. A label that was copied to all its rows shows in any of them."""
    # A table of edges often repeats a label in every row. Arrays of edge features are left alone.
    if field == "edge_features" and not dataset.edge_feature_names:
        return
    if field == "graph_features":
        yield np.arange(dataset.num_graphs)
    elif dataset.node_ptr is not None:
        starts: Any = dataset.node_ptr if field == "features" else dataset.edge_ptr
        yield np.where(np.diff(starts) > 0, starts[:-1], -1)
    elif field == "features":
        yield np.arange(dataset.num_nodes)
    else:
        for ends in (dataset.dst, dataset.src):
            rows = np.full(dataset.num_nodes, -1, np.int32)
            rows[ends] = np.arange(len(ends), dtype=np.int32)
            yield rows


def _copies(values: Any, rows: np.ndarray, target: np.ndarray, are_classes: bool, is_test: np.ndarray) -> np.ndarray:
    """The columns that are the target in other words or units, or whose gaps or zeros are."""
    _, classes, sizes = np.unique(target, return_inverse=True, return_counts=True)
    if len(rows) < _FEWEST or not _has_others(target) or (are_classes and 2 * len(sizes) > len(rows)):
        return np.empty(0, int)
    sample = np.linspace(0, len(rows) - 1, _SCREENED).astype(int)
    if are_classes:  # each class is sampled, however rare
        firsts = np.cumsum(sizes) - sizes + np.arange(_SCREENED_OF_A_CLASS)[:, None] % sizes
        sample = np.union1d(sample, np.argsort(classes, kind="stable")[firsts])
    values = scipy.sparse.csr_array(values) if scipy.sparse.issparse(values) else values
    candidates = (
        np.unique(values[rows[sample]].indices) if scipy.sparse.issparse(values) else np.arange(values.shape[1])
    )
    for is_absent in (None, np.isnan, np.logical_not):
        columns = candidates
        for chosen in (sample, np.arange(len(rows))):
            if len(columns):
                x = values[np.ix_(rows[chosen], columns)]
                x = (x.toarray() if scipy.sparse.issparse(x) else x).astype(np.float64)
                if is_absent:
                    x = is_absent(x).astype(np.float64)
                elif chosen is not sample:  # a label that is filled in for the training rows alone is a fair input
                    x[:, 2 * np.isnan(x[is_test]).sum(0) > is_test.sum()] = 0
                if are_classes:
                    columns = columns[_name_classes(x, classes[chosen])]
                else:
                    columns = columns[_are_linear(x, target[chosen]) | _are_monotone(x, classes[chosen])]
        if len(columns):
            break
    return columns


def _value_of_each_class(x: np.ndarray, classes: np.ndarray) -> tuple[np.ndarray, Any]:
    """Each class's value in each column, or NaN if it has only gaps; and the columns in which no class has two."""
    order = np.argsort(classes, kind="stable")
    starts = np.flatnonzero(np.diff(classes[order], prepend=-1))
    low, high = (choose.reduceat(x[order], starts) for choose in (np.fmin, np.fmax))
    return low, ~np.any(low < high, axis=0)


def _name_classes(x: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Which columns have one value for each class, if together they tell all the classes apart."""
    values, follows = _value_of_each_class(x, classes)
    # Being empty is a class's value too, if the column is filled in throughout the other classes.
    is_empty = np.isnan(values)
    follows &= ~is_empty.any(0) | (np.isnan(x) == is_empty[np.unique(classes, return_inverse=True)[1]]).all(0)
    values[is_empty] = np.inf
    follows &= (values != values[0]).any(0)
    return follows & (follows.any() and len(np.unique(values[:, follows], axis=0)) == len(values))


def _are_monotone(x: np.ndarray, ranks: np.ndarray) -> np.ndarray:
    """Which columns are a function of the target that only rises, or only falls, in many steps."""
    values, follows = _value_of_each_class(x, ranks)
    for column in np.flatnonzero(follows):
        steps = np.diff(values[~np.isnan(values[:, column]), column])
        fewer, more = sorted([(steps < 0).sum(), (steps > 0).sum()])
        follows[column] = fewer == 0 and more >= _FEWEST_STEPS
    return follows


def _are_linear(x: np.ndarray, target: np.ndarray) -> np.ndarray:
    """Which columns have a correlation of 1 or -1 with the target, but for rounding."""
    x = np.ma.masked_invalid(x)
    y = np.ma.masked_array(np.broadcast_to(target[:, None], x.shape), x.mask)
    x, y = x - x.mean(0), y - y.mean(0)
    return np.ma.filled((x * y).sum(0) ** 2 > (1 - 1e-8) * (x * x).sum(0) * (y * y).sum(0), False)
