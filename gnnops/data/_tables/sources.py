"""Open a file as a table: Parquet, Feather, a spreadsheet, a graph file's nodes, or else text."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from .._dataset import DataError
from .._io.files import File
from .._io.graph_files import is_graph_file, read_graph_file
from .._io.spreadsheets import is_spreadsheet, sheet_as_csv
from .._io.text import Text
from .._job import Job
from .columnar import Columnar, is_feather, is_parquet
from .delimited import MARKS, SPACE, Delimited
from .layout import guess_layout
from .table import Table

_SPELLED = {"tab": "\t", "\\t": "\t", "space": SPACE, "comma": ",", "semicolon": ";"}


def is_typed_table(file: File) -> bool:
    """Whether the file is a table that is not text."""
    return is_spreadsheet(file) or is_parquet(file) or is_feather(file)


def open_table(file: File, job: Job, is_node: Callable[[str], bool] | None = None, is_triples: bool = False) -> Table:
    """An edge list or, given `is_node`, which tells whether a field names a node, a feature or label table."""
    if is_parquet(file) or is_feather(file):
        return Columnar(file, job)
    if is_graph_file(file):
        nodes = read_graph_file(file, job).nodes.items()
        return from_records(file, job, ["id"], (([node], attributes) for node, attributes in nodes))
    return guess_layout(as_stated(file, job, is_node is None, is_triples), is_node, is_triples)


def as_stated(file: File, job: Job, of_edges: bool = True, is_triples: bool = False) -> Delimited:
    """A text file or a sheet, with what the options and the first line say about its layout."""
    if is_spreadsheet(file):
        file = sheet_as_csv(file, job, of_nodes=not of_edges)
    text = Text(file, job)
    start = 1 + (job.take("skip_rows" if of_edges else "table_skip_rows") or 0)
    comments, separator = job.take("comments"), job.take("separator" if of_edges else "table_separator")
    marks = MARKS if comments is None else () if comments == "none" else (comments,)
    line, first = next(text.lines(start), (start, ""))
    rows = int(first) if is_triples and re.fullmatch(r"\s*\d{1,18}\s*", first) else None
    if declared := re.match(r'"?sep=(.)', first):
        separator = separator or declared[1]
    start = line + 1 if declared or rows is not None else start
    separator = "," if is_spreadsheet(file) else _SPELLED.get(separator, separator)
    return Delimited(file, job, text, separator or "", marks, start, declared_rows=rows)


def from_records(file: File, job: Job, names: list[str], records: Iterable[tuple[Sequence, dict]]) -> Table:
    """A table with these leading columns, and one more for each attribute that any record has."""
    records = list(records)
    extra = [key for key in dict.fromkeys(key for _, attributes in records for key in attributes) if key not in names]
    job.check_unpacked(len(records) * len(extra), file.size, "the table of attributes", file)
    columns: list[list[str]] = [[leading[place] for leading, _ in records] for place in range(len(names))]
    columns += [[attributes.get(key, "") for _, attributes in records] for key in extra]
    arrays = [pc.utf8_normalize(pa.array(column, pa.string()), "NFC") for column in columns]
    return Columnar(file, job, pa.record_batch(arrays, names + extra))


class Stacked(Table):
    """The table of each part of a split, one below the other. `counts` are their rows, once they have been read."""

    def __init__(self, parts: Mapping[int, Table]) -> None:
        first, self._parts = next(iter(parts.values())), parts
        self.file, self.job, self.names, self.width = first.file, first.job, first.names, first.width
        self.sample, self.counts = first.sample, Counter[int]()
        for table in parts.values():
            if (table.names, table.width) != (self.names, self.width):
                raise table.error(f"expected the same columns as in {first.file.name}")

    def pieces(self, columns: Sequence[int]) -> Iterator[list[pa.Array]]:
        self.counts.clear()
        for part, table in self._parts.items():
            table.least_fields, table.hint = self.least_fields, self.hint
            for piece in table.pieces(columns):
                self.counts[part] += len(piece[0])
                yield piece

    def error(self, cause: str, row: int = 0) -> DataError:
        for part, count in self.counts.items():
            if row < count:
                return self._parts[part].error(cause, row)
            row -= count
        return next(iter(self._parts.values())).error(cause)

    def split(self) -> np.ndarray:
        """The part that each row came from."""
        return np.repeat(np.array(list(self.counts), np.int8), list(self.counts.values()))
