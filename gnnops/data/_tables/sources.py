"""Open a file as a table: Parquet, Feather, a spreadsheet, a graph file's nodes, or else text."""

from __future__ import annotations

import bisect
import contextlib
import csv
import dataclasses
import io
import itertools
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import pyarrow as pa

from .._dataset import DataError
from .._io.files import File, list_zip
from .._io.graph_files import is_graph_file, read_graph_file
from .._job import Job, quote
from .delimited import Delimited
from .layout import SAMPLE
from .table import Table, as_text

_SPREADSHEETS = (".xlsx", ".xlsm")


def is_typed_table(file: File) -> bool:
    """Whether the file is a table that is not text."""
    return file.suffix in _SPREADSHEETS or _arrow_format(file) is not None


def open_table(file: File, job: Job, is_node: Callable[[str], bool] | None = None) -> Table:
    """An edge list or, given `is_node`, which tells whether a field names a node, a feature or label table."""
    if _arrow_format(file):
        return Columnar(file, job)
    if file.suffix in _SPREADSHEETS:
        return Delimited(_as_csv(file, _sheet_rows(file, job), job), job, is_node)
    if is_graph_file(file):
        nodes = read_graph_file(file, job).nodes(data=True)
        return from_records(file, job, ["id"], (([node], attributes) for node, attributes in nodes))
    return Delimited(file, job, is_node)


def from_records(file: File, job: Job, names: list[str], records: Iterable[tuple[Sequence, dict]]) -> Table:
    """A table with these leading columns, and one more for each attribute that any record has."""
    records = list(records)
    if not records:
        raise DataError("holds no rows of data", file)
    extra = [key for key in dict.fromkeys(key for _, attributes in records for key in attributes) if key not in names]
    job.check_unpacked(len(records) * len(extra), file.size, "the table of attributes", file)
    columns: list[list[Any]] = [[leading[place] for leading, _ in records] for place in range(len(names))]
    columns += [[attributes.get(key, "") for _, attributes in records] for key in extra]
    arrays = [pa.array(map(str, column), pa.string()) for column in columns]
    return Columnar(file, job, pa.table(arrays, [*names, *map(str, extra)]))


class Columnar(Table):
    """Parquet, Feather, or a table in memory."""

    def __init__(self, file: File, job: Job, table: pa.Table | None = None) -> None:
        import pyarrow.dataset

        self.file, self.job = file, job
        with self._reading():
            self._source = self._open() if table is None else pyarrow.dataset.dataset(table)
            self.names, self.width = self._source.schema.names, len(self._source.schema)
            job.check_unpacked(4 * self.width * self._source.count_rows(), file.size, "unpacking this table", file)
            head = self._source.head(SAMPLE, batch_size=SAMPLE, use_threads=False)
        self.sample = list(map(list, zip(*map(_sample_of, head.columns))))
        if not self.sample:
            raise DataError("holds no rows of data", file)

    def _open(self) -> Any:
        import pyarrow.dataset

        if self.file.is_folder:
            return pyarrow.dataset.dataset(self.file.path, partitioning="hive")
        is_parquet = _arrow_format(self.file) == "parquet"
        kind = pyarrow.dataset.ParquetFileFormat() if is_parquet else pyarrow.dataset.IpcFileFormat()
        if self.file.archive is None and not self.file.is_packed():
            return pyarrow.dataset.dataset(self.file.path, format=kind)
        part = kind.make_fragment(pa.py_buffer(b"".join(self.file.chunks(self.job))))
        return pyarrow.dataset.FileSystemDataset([part], part.physical_schema, kind)

    def pieces(self, columns: Sequence[int]) -> Iterator[list[pa.Array]]:
        names = [self.name(column) for column in columns]
        rows = max(SAMPLE, (1 << 18) // len(names))
        with self._reading():
            for batch in self._source.to_batches(columns=names, batch_size=rows, batch_readahead=1, use_threads=False):
                yield batch.columns

    def error(self, cause: str, row: int = 0) -> DataError:
        return DataError(f"row {row + 1:,}: {cause}", self.file)

    @contextlib.contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (pa.ArrowException, OSError) as error:
            raise DataError(f"cannot be read as a table: {str(error).splitlines()[0]}", self.file) from error


class Stacked(Table):
    """Tables with the same columns, one below the other. `starts` are their first rows, once they have been read."""

    def __init__(self, tables: list[Table]) -> None:
        first, self._tables = tables[0], tables
        self.file, self.job, self.names, self.width = first.file, first.job, first.names, first.width
        self.sample = first.sample
        self.starts = [0]
        for table in tables:
            if (table.names, table.width) != (self.names, self.width):
                raise table.error(f"expected the same columns as in {first.file.name}")

    def pieces(self, columns: Sequence[int]) -> Iterator[list[pa.Array]]:
        self.starts, count = [], 0
        for table in self._tables:
            self.starts.append(count)
            table.least_fields, table.hint = self.least_fields, self.hint
            for piece in table.pieces(columns):
                count += len(piece[0])
                yield piece

    def error(self, cause: str, row: int = 0) -> DataError:
        place = bisect.bisect_right(self.starts, row) - 1
        return self._tables[place].error(cause, row - self.starts[place])


def _arrow_format(file: File) -> str | None:
    head = file.head(6)
    if file.is_folder or file.suffix in (".parquet", ".pq") or head[:5] in (b"PAR1\x15", b"PAR1\0"):
        return "parquet"
    return "feather" if file.suffix in (".feather", ".arrow") or head == b"ARROW1" else None


def _sample_of(column: pa.ChunkedArray) -> list[str]:
    try:
        return as_text(column.combine_chunks()).to_pylist()
    except pa.ArrowException:  # Such as bytes. The column can still be left unused.
        return ["unreadable"] * len(column)


def _sheet_rows(file: File, job: Job) -> Iterator[Sequence[object]]:
    """The values in the first sheet that has any. Formulas are not run: their stored results are read."""
    try:
        import openpyxl
    except ImportError as error:
        raise ImportError("reading a spreadsheet needs openpyxl: pip install openpyxl") from error

    job.check_unpacked(sum(member.size for member in list_zip(file, job)), file.size, "unpacking this file", file)
    with file.open() as stream, warnings.catch_warnings(action="ignore"):
        try:
            book = openpyxl.load_workbook(stream, read_only=True, data_only=True)
            for sheet in book.worksheets:
                sheet.reset_dimensions()
            shown = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
            filled = [sheet for sheet in shown if any(cell is not None for cell in _cells(sheet))]
            if len(filled) > 1:
                job.note(f"of the {len(filled)} sheets of {file.name}, the first was read: {quote(filled[0].title)}")
            yield from filled[0].values if filled else ()
        except Exception as error:  # openpyxl lets its parsers' errors through.
            raise DataError(f"cannot be read as a spreadsheet: {error}", file) from error


def _cells(sheet: Any) -> Iterator[object]:
    return itertools.chain.from_iterable(sheet.values)


def _as_csv(file: File, rows: Iterable[Sequence[object]], job: Job) -> File:
    text = io.StringIO()
    writer = csv.writer(text)
    for row in rows:
        writer.writerow(row)
        job.check_unpacked(text.tell(), file.size, "unpacking this file", file)
    return dataclasses.replace(file, contents=text.getvalue().encode("utf-8-sig"))
