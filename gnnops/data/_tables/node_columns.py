"""Guess which columns of a feature or label table hold the ids, the labels and the features."""

import itertools
import re
from collections.abc import Collection

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from .._dataset import DataError
from .._io.fields import counts_rows, is_missing, is_number, to_float, to_integer
from .._job import option
from .names import IDS, INDEX, LABELS, bare_name, is_like_an_id, is_named
from .table import Table
from .values import holds_text, listed_categories, present

# What pandas, R and spreadsheets call a column that was given no name.
_PLACEHOLDER = re.compile(r"(v|x|col|column|unnamed)?\d*")
# The share of a column that must be distinct, or be nodes, for it to pass for ids with a few faults.
_NEARLY_ALL = 0.9
_MANY_WORDS = 20
_TRUTHS = ({"true"}, {"false"}, {"true", "false"})


def index_columns(table: Table) -> list[int]:
    """The columns that are a data frame's index: leading ones by their names, or else unnamed row numbers."""
    filled = table.filled() if table.names else []
    leading = list(itertools.takewhile(lambda column: is_named(INDEX, table.name(column)), filled))
    unnamed = [c for c in filled if not table.name(c) and counts_rows(table.sampled(c))]
    return leading or unnamed or [column for column in filled if table.name(column) == "__index_level_0__"]


def id_column(table: Table, nodes: pa.Array, taken: list[int]) -> list[int]:
    """The column of ids, or nothing if the rows are in node order. `nodes` are the graph's ids."""
    wanted, filled = table.job.peek("id_column"), table.filled()
    if wanted == "none" or (wanted is not None and len(filled) > 1 and table.chosen("id_column")):
        return table.chosen("id_column")
    index = index_columns(table)
    others = [column for column in filled if column not in index + taken]
    named = [column for column in table.named(IDS) if column in others]
    named = [column for column in named if column not in table.named(INDEX)] or named
    if index and not named and len(others) > 1:
        named = _rivals_of_index(table, index[-1], others, nodes)
    if len(named) > 1:
        raise table.error(f"columns {table.titles(*named)} could each hold the ids; choose with {option('id_column')}")
    if index and named:
        where = f"column {table.titles(*named)} of {table.file.name}"
        table.job.note(f"the ids were taken from {where}, and not from its row index; see {option('id_column')}")
    if named or (index and others):
        return named or index[-1:]
    is_only_label = len(others) == 1 and others[0] in table.named(LABELS)
    return others[:1] if len(filled) > 1 and not is_only_label else []


def _rivals_of_index(table: Table, index: int, others: list[int], nodes: pa.Array) -> list[int]:
    """The columns that could hold the ids instead of the index. The index is among them if it could as well."""
    by_name = [column for column in others if is_like_an_id(table.name(column))]
    likely = [c for c in others if _count_nodes(table.sampled(c), nodes) >= _NEARLY_ALL * len(table.sample)]
    columns = sorted({*by_name, *likely})
    own, *rivals = table.keys(index, *columns)
    own_hits, rows = _count_nodes(own.words, nodes), len(own.codes)
    sure: list[int] = []
    possible: list[int] = []
    for column, keys in zip(columns, rivals):
        hits, is_distinct = _count_nodes(keys.words, nodes), len(keys.values) >= _NEARLY_ALL * rows
        if column in by_name:
            fits, is_plain = hits and (is_distinct or hits == len(nodes)), hits >= own_hits
        else:
            fits = is_distinct and hits >= _NEARLY_ALL * min(rows, len(nodes))
            is_plain = column == others[0] and hits == rows == len(nodes)
        # An index other than 0, 1, 2, ... was set on purpose, so it may hold the ids itself.
        is_copy = keys.words == own.words and np.array_equal(keys.codes, own.codes)
        wins = (is_plain and counts_rows(table.sampled(index))) or 2 * own_hits < hits or is_copy
        if fits:
            (sure if wins else possible).append(column)
    return [column for column in sure if column in by_name] or sure or ([index, *possible] if possible else [])


def _count_nodes(words: list[str], nodes: pa.Array) -> int:
    values = pa.array(words if nodes.type == pa.string() else map(to_integer, words), nodes.type)
    return pc.is_in(nodes, values).true_count


def label_columns(table: Table, taken: list[int], with_features: bool) -> list[int]:
    """The column of labels, or the columns of a one-hot or multi-label table. `taken` have other uses."""
    index = index_columns(table)
    others = [column for column in table.filled() if column not in taken]
    others = [column for column in others if column not in index] or others
    found = [column for column in table.named(LABELS) if column in others and not _is_coordinate(table, column)]
    found = found or [column for column in others if table.name(column)] or others
    if len(found) > 1 and with_features:
        # Among features, a lone column of words, or else of true and false, can only be the label.
        words = [column for column in found if holds_text(table, column)]
        words = words or [c for c in found if {*map(str.lower, present(table, c))} in _TRUTHS]
        found = words if len(words) == 1 else found
    are_flags = not with_features and all(to_float(v, ".") in (0, 1) for c in found for v in present(table, c))
    if not found or (len(found) > 1 and not are_flags):
        cause = f"columns {table.titles(*found)} could each be the label" if found else "has no column of labels"
        raise table.error(f"{cause}; choose with {option('label_column')}")
    if len(others) > 1:
        where = f"column{'s' * (len(found) > 1)} {table.titles(*found)} of {table.file.name}"
        table.job.note(f"the labels were taken from {where}; see {option('label_column')}")
    return found


def _is_coordinate(table: Table, column: int) -> bool:
    """Whether this is a y of numbers that stands beside an x, or holds fractions."""
    numbers = list(filter(is_number, table.sampled(column))) if bare_name(table.name(column)) == "y" else []
    return bool(numbers) and (bool(table.named(re.compile("x"))) or None in map(to_integer, numbers))


def _repeats_often(table: Table, column: int) -> bool:
    """Whether a good part of the whole column repeats, which its first rows need not show."""
    (keys,) = table.keys(column)
    counts = np.bincount(keys.codes)[[not is_missing(word) for word in keys.words]]
    return 2 * len(counts) <= counts.sum()


def feature_columns(
    table: Table, key: list[int], taken: list[int], split: list[int], targets: Collection[str]
) -> list[int]:
    """Every column but the ids in `key`, those `taken` for another use, row numbers, text and what could leak.

    `split` are this table's columns of a split, and `targets` the names of the label table's label and split.
    """
    index, keeps_text = index_columns(table), table.job.take("mixed_features")
    is_keyed_by_index = bool(key) and key[0] in index
    # A name such as V1, or y beside x, can equal the label's by chance. `join` compares such a column's values.
    leaks = {bare_name(name) for name in targets if not is_named(_PLACEHOLDER, name)}
    leaks -= {"y"} if table.named(re.compile("x")) else set()
    columns: list[int] = []
    left_out: list[int] = []
    others = [column for column in table.filled() if column not in key + taken]
    categories = listed_categories(table, others)
    for column in others:
        name, values = table.name(column), present(table, column)
        is_distinct = len(set(values)) == len(values)
        if column in categories:
            is_text = False
        elif keeps_text:  # Names and the like, which no two rows share, tell a model nothing.
            is_text = is_distinct and len(values) >= _MANY_WORDS and holds_text(table, column)
            is_text = is_text and not _repeats_often(table, column)
        elif values:
            is_text = all(value[0].isalpha() and to_float(value, ".") is None for value in values)
        else:  # An empty column, such as Gephi's timeset, is left out as text is.
            is_text = all(map(is_missing, table.keys(column)[0].words))
        is_label = bare_name(name) in leaks or (is_named(LABELS, name) and bare_name(name) != "y")
        is_other_id = is_keyed_by_index and is_like_an_id(name) and is_distinct
        (left_out if is_text or is_label or is_other_id or column in index + split else columns).append(column)
    if left_out:
        titles = table.titles(*left_out)
        table.job.note(f"not used as features in {table.file.name}: {titles}; see {option('feature_columns')}")
    if not columns:
        raise DataError(
            f"has no columns of numbers to use as features; see {option('mixed_features', True)}", table.file
        )
    return columns
