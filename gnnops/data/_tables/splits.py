"""The split as a table gives it: in one column, or in a mask for each part."""

import itertools
import re
from collections.abc import Collection

import numpy as np

from .._io.fields import is_missing, is_number, to_float, to_integer
from .names import SPLITS, bare_name
from .table import Keys, Table

PARTS = ("train", "val", "test")
WORDS = {"train": 0, "training": 0, "val": 1, "valid": 1, "validation": 1, "dev": 1, "test": 2, "testing": 2}
_MASK = re.compile(rf"(?P<before>is|in|mask)?(?P<part>{'|'.join(WORDS)})(?P<after>masks?|set)?(?P<number>\d*)")
_FLAGS = {"t": 1, "yes": 1, "f": 0, "no": 0}


class SplitColumns:
    """The `columns` of a table that give the split, with those of the splits that were not chosen."""

    def __init__(self, table: Table, other: Collection[int] = (), has_labels: bool = True) -> None:
        """`other` columns were given another use by the user."""
        self._table = table
        self._named = [column for column in table.named(SPLITS) if column not in other][:1]
        if self._named and not has_labels:  # In a table without labels, its values must name parts too.
            parts = set(_parts(table.keys(*self._named)[0].words))
            self._named = [] if None in parts or parts == {-1} else self._named
        matches = ((c, _MASK.fullmatch(bare_name(name))) for c, name in enumerate(table.names or []) if c not in other)
        found = {column: match for column, match in matches if match}
        self._masks = {column: match for column, match in found.items() if "mask" in match[0]}
        # "test" and "is_valid" could be features, unless they stand with "train" as a block of flags.
        flags = [c for c in found if c not in self._masks and None not in map(_flag, table.sampled(c))]
        for _, run in itertools.groupby(enumerate(flags), lambda pair: pair[1] - pair[0]):
            block = {column: found[column] for _, column in run}
            parts = {WORDS[match["part"]] for match in block.values()}
            if 0 in parts and (len(parts) > 1 or any(match["before"] for match in block.values())):
                self._masks.update(block)
        if doubtful := [column for column in flags if column not in self._masks]:
            advice = "masks are named train_mask, val_mask and test_mask"
            table.job.note(f"not read as the split in {table.file.name}: {table.titles(*doubtful)}; {advice}")
        self.columns = [*self._named, *self._masks]

    def read(self) -> np.ndarray | None:
        """For each of `PARTS`, a mask of the rows; or None if the table gives no split."""
        if not self.columns:
            return None
        table, masks = self._table, self._chosen_masks()
        columns = [*masks.values(), *self._named]
        keys = table.keys(*columns)
        parts = np.zeros((len(PARTS), len(keys[0].codes)), bool)
        for (part, column), values in zip(masks.items(), keys):
            expected = f"true, false, 1 or 0 in column {table.titles(column)}"
            parts[part] = self._decode(values, list(map(_flag, values.words)), expected)
        if self._named:
            expected = "train, val, test or nothing as the split, or all of 0, 1 and 2"
            named = self._decode(keys[-1], _parts(keys[-1].words), expected) == np.arange(3)[:, None]
            if (differs := (named != parts)[list(masks)].any(0)).any():
                cause = f"column {table.titles(*self._named)} and the masks give different splits; keep one of them"
                raise table.error(cause, int(differs.argmax()))
            parts = named
        is_coded = bool(self._named) and any(map(is_number, keys[-1].words))
        coding = ", where 0 is train, 1 val and 2 test" * is_coded
        table.job.note(f"the split was taken from {table.titles(*columns)} of {table.file.name}{coding}")
        return parts

    def _chosen_masks(self) -> dict[int, int]:
        """Each part's column. Several splits are told apart by a number, as in train_mask_0."""
        table, masks = self._table, self._masks
        numbers = sorted({int(match["number"]) for match in masks.values() if match["number"]})
        if len(numbers) > 1:
            chosen = numbers[table.job.choose_split(len(numbers), table.file)]
            masks = {c: m for c, m in masks.items() if not m["number"] or int(m["number"]) == chosen}
        columns: dict[int, int] = {}
        for column, match in masks.items():
            if (first := columns.setdefault(WORDS[match["part"]], column)) != column:
                raise table.error(f"columns {table.titles(first, column)} mark the same part of the split; keep one")
        return columns

    def _decode(self, keys: Keys, meanings: list[int | None], expected: str) -> np.ndarray:
        self._table.refuse(keys, [value is None for value in meanings], f"expected {expected}, found {{}}")
        return np.array(meanings, np.int8)[keys.codes]


def _parts(words: list[str]) -> list[int | None]:
    """Each word's part, -1 for a gap, or None. Numbers name parts only if they are exactly 0, 1 and 2."""
    is_coded = {to_integer(word) for word in words if not is_missing(word)} == {0, 1, 2}
    return [-1 if is_missing(word) else to_integer(word) if is_coded else WORDS.get(word.lower()) for word in words]


def _flag(word: str) -> int | None:
    value = 0 if is_missing(word) else _FLAGS.get(word.lower(), to_float(word, "," if "," in word else "."))
    return int(value == 1) if value in (0, 1) else None
