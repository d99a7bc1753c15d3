"""Edge lists: a text table with a source and a target in each row."""

from __future__ import annotations

import itertools
import re

import numpy as np

from ._dataset import DataError, Dataset
from ._edge_rows import read_sideways
from ._fields import ENDS, IDS, SOURCES, TARGETS, WEIGHTS, counts_rows, is_number
from ._files import File
from ._ids import number_ids, own_ids
from ._job import Job, option, quote
from ._table import Keys, Table

_LONG_RUN = 20
_NOT_NODES = re.compile(r"|edge(id|index)?|row|no|time(stamp)?|date|type|relation")


def read_edge_list(file: File, job: Job) -> Dataset:
    """Read the edges as listed, with the nodes numbered in the order of their ids."""
    table = Table(file, job, of_edges=True)
    columns, weights = read_sideways(table), None
    if columns is None:
        ends, weight = _choose_columns(table)
        table.hint = f"; choose the columns with {option('columns')}" + (
            f" and {option('weight_column')}, which may be none" if weight else ""
        )
        columns, numbers = table.read(ends, weight)
        weights = numbers[:, 0] if weight else None
        if table.names is None and job.take("header") is None and job.take("skip_rows") is None:
            _refuse_size_line(table, columns)
    ids, (src, dst) = number_ids(table, columns, job.take("ids"))
    job.check_counts(len(ids), len(src), file)
    doubt = table.dialect.doubtful_comments.get(table.width)
    if doubt is not None and ids.dtype.kind == "U" and job.take("comments") is None:
        raise DataError(
            "cannot tell whether this line is a comment or an edge between text ids; give the comment marker "
            f"with {option('comments')}, or {option('comments', 'none')}",
            file,
            doubt,
        )
    return Dataset(file.stem, src, dst, len(ids), weights, node_ids=own_ids(ids))


def _choose_columns(table: Table) -> tuple[list[int], list[int]]:
    """The source and target columns, and the weight column if there is one."""
    job, filled = table.job, table.filled()
    line, first = table.sample[0]
    if len(filled) < 2:
        cause = f"expected a source and a target, found only {quote(first[-1])}"
        raise DataError(f"{cause}; if the separator is unusual, give it with {option('separator')}", table.file, line)
    if wanted := job.take("columns"):
        ends = [table.find(column, "columns") for column in wanted]
        table.trust_ragged_rows = True
    else:
        ends = _guess_ends(table, filled)

    wanted = job.take("weight_column")
    if wanted is None:
        weight = [column for column in table.named(WEIGHTS) if column not in ends]
        if len(weight) > 1:
            cause = f"columns {table.titles(weight)} could each be the weight; choose with "
            raise DataError(cause + option("weight_column"), table.file)
    else:
        weight = [] if wanted == "none" else [table.find(wanted, "weight_column")]
    if len({*ends, *weight}) < len(ends) + len(weight):
        cause = f"the source, target and weight must be different columns, found {table.titles(ends + weight)}"
        raise DataError(cause, table.file)
    unused = [column for column in filled if column not in ends + weight]
    if unused and job.take("columns") is None and wanted is None:
        job.note(
            f"edges run from column {table.title(ends[0])} to column {table.title(ends[1])}; not used: "
            f"{table.titles(unused)}; see {option('columns')} and {option('weight_column')}"
        )
    return ends, weight


def _guess_ends(table: Table, filled: list[int]) -> list[int]:
    sources, targets = table.named(SOURCES), table.named(TARGETS)
    if sources and targets:
        if len(sources) > 1 or len(targets) > 1:
            cause = f"columns {table.titles(sorted(sources + targets))} could each be an end; choose two with "
            raise DataError(cause + option("columns"), table.file)
        return sources + targets
    if len(table.named(ENDS)) == 2:
        return table.named(ENDS)
    rows = [fields for _, fields in table.sample]
    if len(filled) > 3 and all(set(fields[1:]) <= {"0", "1", "0.0", "1.0"} for fields in rows):
        raise DataError(
            f"this looks like a matrix of 0 and 1; if it is a list of edges, pass {option('columns')}",
            table.file,
            table.sample[0][0],
        )
    if table.names is None and len(filled) > 2 and _first_two_are_doubtful(rows, filled):
        cause = f"cannot tell which fields of {quote(' '.join(rows[0]))} are the edge; choose two with "
        raise DataError(cause + option("columns"), table.file, table.sample[0][0])
    other = table.named(_NOT_NODES) + table.named(IDS) + table.named(WEIGHTS)
    likely = [column for column in filled if column not in other]
    counted = counts_rows(table.sampled(0))
    # Without a header, row numbers before two columns of ids look like sources before targets and weights.
    maybe_counter = table.names is None and counted and len(rows) >= _LONG_RUN and len(filled) > 2
    maybe_counter = maybe_counter and all(len(fields) > 2 and fields[2].isdigit() for fields in rows)
    if maybe_counter and any(fields[1] != below[0] for fields, below in itertools.pairwise(rows)):
        cause = "the first column counts the rows, so it may not be the source; choose two columns with "
        raise DataError(cause + option("columns"), table.file, table.sample[0][0])
    if filled[0] in table.named(IDS) and len(likely) > 1 and not counted:
        cause = f"column {table.title(filled[0])} could name the edge or its source; choose two with "
        raise DataError(cause + option("columns"), table.file)
    return (likely if len(likely) > 1 else filled)[:2]


def _first_two_are_doubtful(rows: list[list[str]], filled: list[int]) -> bool:
    """Whether the rows look like "ann knows bob", "1 -> 2" or "e 1 2", or like lists of neighbours."""
    first, second, third = ({row[c] for row in rows if c < len(row)} for c in filled[:3])
    if all(map(is_number, first | second)):
        return len({len(row) for row in rows}) > 1 and all(field.isdigit() for row in rows for field in row)
    is_arrow = not any(character.isalnum() for field in second for character in field)
    return first.isdisjoint(second) and (is_arrow or not third.isdisjoint(first | second))


def _refuse_size_line(table: Table, columns: list[Keys]) -> None:
    """Some lists open with their numbers of nodes and edges, which reads like one more edge."""
    line, fields = table.sample[0]
    if not all(field.isascii() and field.isdigit() and len(field) < 19 for field in fields):
        return
    nodes, edges = int(fields[0]), int(fields[-1])
    if edges != len(columns[0].values) - 1 or edges < 2 or (len(fields) > 2 and fields[0] != fields[1]):
        return
    rest = set()
    for values, words in columns:
        distinct = np.unique(values[1:]).tolist()
        rest |= set(map(str, distinct)) if words is None else {words[code] for code in distinct}
    if len(rest) <= nodes and all(map(is_number, rest)) and not {str(nodes), str(edges)} <= rest:
        raise DataError(
            f"{quote(' '.join(fields))} could be an edge or the numbers of nodes and edges; pass "
            f"{option('skip_rows', line)} to skip it, or {option('header', False)} to keep it",
            table.file,
            line,
        )
