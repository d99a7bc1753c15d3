"""Edges laid on their side: a row of sources above a row of targets, as a saved `edge_index` is."""

from __future__ import annotations

import re

import numpy as np

from ._dataset import DataError
from ._dialect import Row
from ._fields import SOURCES, TARGETS, counts_rows, is_named, is_number, to_integer
from ._job import option, quote
from ._table import Keys, Table

# An edge's row often has up to four fields (a weight and a time), and hardly ever ten.
_USUAL, _MANY = 4, 10


def read_sideways(table: Table) -> list[Keys] | None:
    """The sources and the targets, or None if the table has an edge in each row."""
    if len(table.sample) > 4 or table.job.peek("columns") or table.job.peek("weight_column") is not None:
        return None
    rows = _without_headings(table)
    width = max((len(fields) for _, fields in rows), default=0)
    if width < 3 or any(2 * sum(map(is_number, fields[:100])) <= len(fields[:100]) for _, fields in rows):
        return None
    settle = f"if each row is one edge, pass {option('columns')}; if each column is, save it transposed"
    if len(rows) != 2 or len(rows[0][1]) != len(rows[1][1]):
        if width < _MANY:
            return None
        lengths = ", ".join(f"{len(fields):,}" for _, fields in rows)
        cause = f"expected an edge in each row, or two rows of one length, found rows of {lengths} fields"
        raise DataError(f"{cause}; {settle}", table.file, rows[-1][0])
    ends = []
    for line, fields in rows:
        ids = [None if re.fullmatch(r"0\d+", field) else to_integer(field) for field in fields]
        if None in ids:
            if width < _MANY:
                return None
            place = ids.index(None)
            cause = f"expected a plain whole number in a row of ids, found {quote(fields[place])} as id {place + 1:,}"
            raise DataError(f"{cause}; {settle}", table.file, line)
        ends.append(np.array(ids, np.int64))
    if width < _MANY:
        # Node numbers leave no gaps, where weights and times would.
        distinct = np.unique(ends)
        are_nodes = distinct[0] in (0, 1) and distinct[-1] - distinct[0] < len(distinct)
        if width <= _USUAL and not are_nodes:
            return None
        if width <= _USUAL or not are_nodes:
            cause = f"two rows of {width} whole numbers could be 2 edges or {width}; {settle}"
            raise DataError(cause, table.file, rows[0][0])
    table.job.note(
        f"the two rows of {table.file.name} were read as the sources and the targets of {width:,} edges; "
        f"if each row is one edge, pass {option('columns')}"
    )
    return [Keys(values, None) for values in ends]


def _without_headings(table: Table) -> list[Row]:
    """The rows, less the numbers or names that a data frame gives to rows and columns; none under a real header."""
    rows, names = table.sample, table.names
    if names is not None:
        if not counts_rows([name.removeprefix("V") for name in names[not names[0] :]]):
            return []
    elif len(rows) == 3 and len(rows[0][1]) >= _MANY and rows[0][1][0] == "0" and counts_rows(rows[0][1]):
        rows = rows[1:]
    firsts = [fields[0] for _, fields in rows]
    if len(rows) == 2 and is_named(TARGETS, firsts[0]) and is_named(SOURCES, firsts[1]):
        rows, firsts = rows[::-1], firsts[::-1]
    is_labelled = len(rows) == 2 and is_named(SOURCES, firsts[0]) and is_named(TARGETS, firsts[1])
    skip = is_labelled or (not names[0] if names else not any(firsts))
    return [(line, fields[skip:]) for line, fields in rows]
