"""Tables that are not a list of edges: an adjacency matrix, or a row of sources above a row of targets."""

import re
from dataclasses import replace

import numpy as np
import pyarrow as pa

from .._dataset import DataError, Dataset
from .._io.fields import INEXACT, SAMPLE, counts_rows, is_number, to_float, to_integer
from .._io.files import File
from .._job import Job, option, quote
from .._tables.delimited import IF_LISTS, Delimited
from .._tables.ids import as_ids, keys_of, number, own_ids, sides
from .._tables.names import SOURCES, TARGETS, is_named, names_the_rows
from .._tables.table import Keys, Table

# A row of an edge list often has up to four fields (two ends, a weight and a time), and hardly ever ten.
_USUAL, _MANY = 4, 10
_NOT_PLAIN = re.compile(rf"0\d+|{INEXACT}")


def from_entries(
    row: np.ndarray, column: np.ndarray, shape: tuple[int, ...], file: File, job: Job, line: int | None = None
) -> Dataset:
    """Entry (i, j) is the edge from j to i. In a bipartite graph it joins the row's node to the column's."""
    rows, columns = shape
    if job.take("bipartite"):
        job.check_counts(rows + columns, len(row), file, line)
        ids = np.concatenate([np.arange(rows), np.arange(columns)])
        return Dataset(file.stem, row, column + rows, rows + columns, node_ids=ids, num_left=rows)
    if rows != columns:
        cause = f"expected a square matrix, found {rows:,} by {columns:,}; if its rows and columns are two kinds of "
        raise DataError(f"{cause}node, pass {option('bipartite', True)}", file, line)
    return Dataset(file.stem, column, row, rows)


def from_matrix(matrix: np.ndarray, file: File, job: Job) -> Dataset:
    """The graph of a dense matrix, with weights unless they are all 1."""
    row, column = (index.astype(np.int32) for index in np.nonzero(matrix))
    values = matrix[row, column]
    weight = None if (values == 1).all() else values if values.dtype.kind == "f" else values.astype(np.float32)
    data = from_entries(row, column, matrix.shape, file, job)
    if data.num_left is None:
        direction = f", whose entry (i, j) is the edge from j to i; see {option('reverse', True)} and"
        direction = "; see" if np.array_equal(matrix, matrix.T) else direction
        job.note(f"the data was read as an adjacency matrix{direction} {option('matrix', False)}")
    return replace(data, weight=weight)


def read_adjacency(table: Table) -> Dataset | None:
    """The graph, or None if the table is no adjacency matrix."""
    job, names = table.job, table.names
    wanted = job.take("matrix")
    has_edge_names = table.named(SOURCES) and table.named(TARGETS)
    if wanted is False or (wanted is None and (_has_chosen_columns(job) or has_edge_names)):
        return None
    firsts = table.sampled(0)
    is_labelled = names is not None and names_the_rows(names[1:], firsts)
    is_indexed = not names[0] if names else counts_rows(firsts) and table.width > len(firsts) > 2
    has_row_names = is_labelled or is_indexed or not any(map(is_number, firsts))
    columns = list(range(has_row_names, table.width))
    # pandas, told to leave out its index, still writes 0, 1, 2 and so on above the columns.
    skip = names is None and len(firsts) != len(columns) and table.sample[0] == list(map(str, columns))
    if not (wanted or is_labelled or _looks_like_a_matrix(table, columns, skip)):
        return None
    table.hint = f"; if this is no adjacency matrix, pass {option('matrix', False)}"
    matrix = table.numbers(*columns, gaps=True, exact=False)[skip:]
    if count := np.isnan(matrix).sum():
        job.note(f"{count:,} empty entries of the matrix were read as no edge")
    data = from_matrix(np.nan_to_num(matrix, copy=False), table.file, job)
    own = table.keys(0) if has_row_names else []
    named = [Keys.of([pa.array(names[has_row_names:])])] if names else []
    if data.num_left is not None:
        both = (own or [keys_of(None, len(matrix))]) + (named or [keys_of(None, len(columns))])
        numbered = number(as_ids(table, both, job.take("ids"), ""), sides(both))
        src = dst = np.concatenate(numbered.places)
    elif own or named:
        # R calls its columns V1, V2 and so on, whatever its rows are called.
        numbered = number(as_ids(table, own + named if is_labelled else own or named, job.take("ids"), ""))
        src, dst = numbered.places[-1], numbered.places[0]
    else:
        return data
    if len(numbered.ids) != data.num_nodes or any(len(keys.values) < len(keys.codes) for keys in own + named):
        raise DataError("expected the rows and the columns of the matrix to name the same nodes, each once", table.file)
    return replace(data, src=src[data.src], dst=dst[data.dst], node_ids=own_ids(numbered.ids))


def _has_chosen_columns(job: Job) -> bool:
    return bool(job.peek("columns")) or job.peek("weight_column") not in (None, "none")


def _looks_like_a_matrix(table: Table, columns: list[int], skip: bool) -> bool:
    """Whether the numbers form a square that a list of edges would not. A small one is asked about."""
    rows, size = table.sample[skip:], len(columns)
    if size < 2 or not (len(rows) == size or SAMPLE - 1 <= len(rows) < size):
        return False
    cells = [[fields[c] if c < len(fields) else "" for c in columns[: len(rows)]] for fields in rows]
    if not all(not cell or is_number(cell) or to_float(cell, ".") is not None for row in cells for cell in row):
        return False
    if size >= _MANY:
        return sum(len(piece[0]) for piece in table.pieces([0])) == size + skip
    has_no_loops = all(not row[place] or to_integer(row[place]) == 0 for place, row in enumerate(cells))
    # A few edges between small numbers are often symmetric by chance.
    is_telling = size > _USUAL or all(to_integer(cell) in (0, 1) for row in cells for cell in row)
    if size == 2 or not (has_no_loops or (is_telling and cells == list(map(list, zip(*cells))))):
        return False
    if size <= _USUAL:
        choices = f"{option('matrix', True)} or {option('matrix', False)}"
        raise table.error(f"these {size} rows could be an adjacency matrix or {size} edges; say which with {choices}")
    return True


def read_sideways(table: Table) -> Dataset | None:
    """The graph of a saved `edge_index`, or None if the table has an edge in each row."""
    job = table.job
    if len(table.sample) > 4 or _has_chosen_columns(job) or not isinstance(table, Delimited):
        return None
    first, rows = _without_headings(table)
    width = max(map(len, rows), default=0)
    if width < 3 or any(2 * sum(map(is_number, fields[:100])) <= len(fields[:100]) for fields in rows):
        return None
    settle = f"{IF_LISTS}; if it is one edge, pass {option('columns')}; if each column is one, save it transposed"
    is_even = len(rows) == 2 and len(rows[0]) == len(rows[1])
    ids = [None if _NOT_PLAIN.fullmatch(field) else to_integer(field) for fields in rows for field in fields]
    if width < _MANY and (not is_even or None in ids):
        return None
    if not is_even:
        lengths = ", ".join(f"{len(fields):,}" for fields in rows)
        cause = f"expected an edge in each row, or two rows of one length, found rows of {lengths} fields"
        raise table.error(f"{cause}; {settle}", len(table.sample) - 1)
    if None in ids:
        row, place = divmod(ids.index(None), width)
        cause = f"expected a plain whole number in a row of ids, found {quote(rows[row][place])} as id {place + 1:,}"
        raise table.error(f"{cause}; {settle}", first + row)
    numbered = number([Keys.of([pa.array(ids, pa.int64())])])
    if width < _MANY:
        # Node numbers leave no gaps, where weights and times would.
        distinct = numbered.ids.to_pylist()
        are_nodes = distinct[0] in (0, 1) and distinct[-1] - distinct[0] < len(distinct)
        if width <= _USUAL and not are_nodes:
            return None
        if width <= _USUAL or not are_nodes:
            raise table.error(f"two rows of {width} whole numbers could be 2 edges or {width}; {settle}")
    job.note(
        f"the two rows of {table.file.name} were read as the sources and the targets of {width:,} edges; "
        f"if each row is one edge, pass {option('columns')}"
    )
    job.nodes_are_open = True
    src, dst = numbered.places[0].reshape(2, width)
    return Dataset(table.file.stem, src, dst, len(numbered.ids), node_ids=own_ids(numbered.ids))


def _without_headings(table: Table) -> tuple[int, list[list[str]]]:
    """The index of the first row of ids, and those rows without a data frame's numbers or names around them."""
    rows, names = table.sample, table.names
    if names is not None and not counts_rows([name.removeprefix("V") for name in names[not names[0] :]]):
        return 0, []
    first = int(names is None and len(rows) == 3 and len(rows[0]) >= _MANY and counts_rows(rows[0]))
    rows = rows[first:]
    if len(rows) == 2 and is_named(TARGETS, rows[0][0]) and is_named(SOURCES, rows[1][0]):
        rows = rows[::-1]
    is_labelled = len(rows) == 2 and is_named(SOURCES, rows[0][0]) and is_named(TARGETS, rows[1][0])
    has_margin = not names[0] if names else not any(fields[0] for fields in rows)
    return first, [fields[is_labelled or has_margin :] for fields in rows]
