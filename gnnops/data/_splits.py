"""The split as a table gives it, in one column of words or in a mask for each part, and the check of any split."""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable, Collection

import numpy as np

from ._dataset import DataError, Dataset
from ._fields import SPLITS, bare_name, is_missing, to_float
from ._job import Job, quote
from ._table import Keys, Table

PARTS = ("train", "val", "test")
_WORDS = {"train": 0, "training": 0, "val": 1, "valid": 1, "validation": 1, "dev": 1, "test": 2, "testing": 2}
_MASK = re.compile(rf"(?P<before>is|in|mask)?(?P<part>{'|'.join(_WORDS)})(?P<after>masks?|set)?(?P<number>\d*)")
_FLAGS = {"t": 1, "yes": 1, "f": 0, "no": 0}


class SplitColumns:
    """The columns of a table that give the split.

    Attributes:
        columns: all of them, with those of the splits that were not chosen.
    """

    def __init__(self, table: Table, other: Collection[int] = (), has_labels: bool = True) -> None:
        """`other` columns were given another use by the user."""
        self._table = table
        self._words = [column for column in table.named(SPLITS) if column not in other][:1]
        if not has_labels:  # Among features alone, the name is not enough.
            self._words = [c for c in self._words if {-1} != {*map(_part, table.sampled(c))} <= {-1, 0, 1, 2}]
        matches = ((c, _MASK.fullmatch(bare_name(name))) for c, name in enumerate(table.names or []) if c not in other)
        found = {column: match for column, match in matches if match}
        self._masks = {c: m for c, m in found.items() if "mask" in m[0]}
        # "test" and "is_valid" could be features, unless they stand with "train" as a block of flags.
        flags = [c for c in found if c not in self._masks and None not in map(_flag, table.sampled(c))]
        for _, run in itertools.groupby(enumerate(flags), lambda pair: pair[1] - pair[0]):
            block = {column: found[column] for _, column in run}
            parts = {_WORDS[match["part"]] for match in block.values()}
            if 0 in parts and (len(parts) > 1 or any(match["before"] for match in block.values())):
                self._masks.update(block)
        if doubtful := [column for column in flags if column not in self._masks]:
            table.job.note(
                f"not read as the split in {table.file.name}: {table.titles(doubtful)}; masks are named "
                "train_mask, val_mask and test_mask"
            )
        self.columns = [*self._words, *self._masks]

    def read(self) -> np.ndarray | None:
        """For each of `PARTS`, a mask of the rows; or None if the table gives no split."""
        table, masks = self._table, self._chosen_masks()
        if not self.columns:
            return None
        columns = [*masks.values(), *self._words]
        keys, _ = table.read(columns)
        parts = np.zeros((len(PARTS), len(keys[0].values)), bool)
        for (part, column), values in zip(masks.items(), keys):
            parts[part] = self._decode(values, _flag, f"true, false, 1 or 0 in column {table.title(column)}")
        table.job.note(f"the split was taken from {table.titles(columns)} of {table.file.name}")
        if not self._words:
            return parts
        worded = self._decode(keys[-1], _part, "train, val, test or nothing as the split") == np.arange(3)[:, None]
        differs = (worded != parts)[list(masks)].any(0)
        if differs.any():
            cause = f"column {table.title(self._words[0])} and the masks give different splits; keep one of them"
            raise table.error(cause, int(differs.argmax()))
        return worded

    def _chosen_masks(self) -> dict[int, int]:
        """Each part's column. Several splits are told apart by a number, as in train_mask_0."""
        table, masks = self._table, self._masks
        numbers = sorted({int(match["number"]) for match in masks.values() if match["number"]})
        if len(numbers) > 1:
            chosen = numbers[table.job.choose_split(len(numbers), table.file)]
            masks = {c: m for c, m in masks.items() if not m["number"] or int(m["number"]) == chosen}
        columns: dict[int, int] = {}
        for column, match in masks.items():
            first = columns.setdefault(_WORDS[match["part"]], column)
            if first != column:
                cause = f"columns {table.titles([first, column])} mark the same part of the split; keep one of them"
                raise DataError(cause, table.file, table.sample[0][0])
        return columns

    def _decode(self, keys: Keys, meaning: Callable[[str], int | None], expected: str) -> np.ndarray:
        words, codes = keys.as_words()
        meanings = [meaning(word) for word in words]
        if None in meanings:
            row = int(np.array([value is None for value in meanings])[codes].argmax())
            raise self._table.error(f"expected {expected}, found {quote(words[codes[row]])}", row)
        return np.array(meanings, np.int8)[codes]


def _part(word: str) -> int | None:
    return -1 if is_missing(word) else _WORDS.get(word.lower())


def _flag(word: str) -> int | None:
    value = 0 if is_missing(word) else _FLAGS.get(word.lower(), to_float(word, "," if "," in word else "."))
    return int(value == 1) if value in (0, 1) else None


def note_overlap(data: Dataset, job: Job) -> None:
    """Count what two parts of the split share: a score on it says little."""
    what = "nodes" if data.node_ptr is None else "graphs"
    parts = zip(("training", "validation", "test"), (data.train, data.val, data.test))
    for (first, ours), (second, theirs) in itertools.combinations(parts, 2):
        if ours is not None and theirs is not None and (shared := len(np.intersect1d(ours, theirs))):
            job.note(f"the split overlaps: {shared:,} of the {len(theirs):,} {second} {what} are {first} {what} too")
