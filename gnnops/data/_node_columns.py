"""Which columns of a feature or label table hold the labels, and which the features."""

from __future__ import annotations

import re
from collections.abc import Collection

from ._dataset import DataError
from ._fields import LABELS, bare_name, is_missing, is_named, is_number, to_float, to_integer
from ._id_column import index_columns, is_named_like_id
from ._job import option
from ._table import Table

# What pandas, R and spreadsheets call a column that was given no name.
_PLACEHOLDER = re.compile(r"(v|x|col|column|unnamed)?\d*")


def label_column(table: Table, taken: list[int], with_features: bool) -> int:
    """The column of labels. `taken` are those of the ids and the split."""
    wanted = table.job.take("label_column")
    if wanted is not None:
        return table.find(wanted, "label_column")
    others = [column for column in table.filled() if column not in taken]
    index = index_columns(table)
    others = [column for column in others if column not in index] or others
    found = [column for column in table.named(LABELS) if column in others and not _is_coordinate(table, column)]
    found = found or others
    if len(found) > 1 and table.names:
        found = [column for column in found if table.names[column]]
    if len(found) > 1 and with_features:
        # Among features, a lone column of words can only be the label.
        words = [column for column in found if not any(map(is_number, table.sampled(column)))]
        found = words if len(words) == 1 else found
    if len(found) != 1:
        cause = f"columns {table.titles(found)} could each be the label" if found else "has no column of labels"
        raise DataError(f"{cause}; choose with {option('label_column')}", table.file, table.sample[0][0])
    if len(others) > 1:
        table.job.note(
            f"the labels were taken from column {table.title(found[0])} of {table.file.name}; "
            f"see {option('label_column')}"
        )
    return found[0]


def _is_coordinate(table: Table, column: int) -> bool:
    """Whether this is a y of numbers that stands beside an x, or holds fractions."""
    names = [bare_name(name) for name in table.names or []]
    if names[column] != "y":
        return False
    numbers = list(filter(is_number, table.sampled(column)))
    return bool(numbers) and ("x" in names or None in map(to_integer, numbers))


def feature_columns(
    table: Table, key: list[int], taken: list[int], split: list[int], targets: Collection[str]
) -> list[int]:
    """Every column but the ids in `key`, those `taken` as labels or split, row numbers, words and what could leak.

    `split` are this table's columns of a split, and `targets` the names of the label table's label and split.
    """
    index = index_columns(table)
    is_keyed_by_index = bool(key) and key[0] in index
    # An index that lost to another column of ids has its note already.
    is_noted = key and not is_keyed_by_index and table.job.peek("id_column") is None
    taken = key + taken + (index if is_noted else [])
    beside_x = "x" in map(bare_name, table.names or [])
    # A placeholder or a coordinate can share the label's name by chance, so only its values can tell.
    leaks = {bare_name(name) for name in targets if not is_named(_PLACEHOLDER, name)} - ({"y"} if beside_x else set())
    columns: list[int] = []
    left_out: list[int] = []
    for column in (column for column in table.filled() if column not in taken):
        name = table.names[column] if table.names else ""
        values = [value for value in table.sampled(column) if not is_missing(value)]
        is_words = values and all(value[0].isalpha() and to_float(value, ".") is None for value in values)
        is_label = bare_name(name) in leaks or (is_named(LABELS, name) and bare_name(name) != "y")
        is_other_id = is_keyed_by_index and is_named_like_id(name) and len(set(values)) == len(table.sample)
        (left_out if is_words or is_label or is_other_id or column in index + split else columns).append(column)
    if left_out:
        table.job.note(
            f"not used as features in {table.file.name}: {table.titles(left_out)}; see {option('feature_columns')}"
        )
    return columns
