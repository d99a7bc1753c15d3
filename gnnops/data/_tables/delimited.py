"""A text table. pyarrow parses each block of plain rows; a block with anything else is split row by row."""

from __future__ import annotations

import bisect
import itertools
import re
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from .._dataset import DataError
from .._io.fields import is_number, to_integer
from .._job import Job, option, quote
from .dialect import RULE, SPACE, Dialect, Row
from .table import Table, threads

_MANY_ROWS = 1_000_000


class Delimited(Table):
    """A text table whose layout is known."""

    def __init__(self, dialect: Dialect, job: Job, width: int, names: list[str] | None, header: Row | None) -> None:
        """`header` is the row that the `names` came from, unless that was a comment."""
        self.dialect, self.file, self.job = dialect, dialect.text.file, job
        self.width, self.names, self._header = width, names, header
        self.sample = [row.fields for row in self._data_rows(dialect.first_rows())]
        if not self.sample:
            raise DataError("holds a header but no rows of data", self.file, header.line if header else dialect.start)
        # For each block that has been read, the number of rows before it and its first line.
        self._blocks = [(0, dialect.start)]

    def pieces(self, columns: Sequence[int]) -> Iterator[list[pa.Array]]:
        self.dialect.tally.clear()
        self.dialect.first_marked, self._blocks = None, []
        count = slow = 0
        for line, block, parsing in self._parsed_blocks(columns):
            self._blocks.append((count, line))
            if (piece := parsing.result()) is None:
                rows = [self._fit(row) for row in self._data_rows(self.dialect.rows_of(block, line))]
                piece = [pa.array([fields[column] for fields in rows], pa.string()) for column in columns]
                slow += len(rows)
            count += len(piece[0])
            yield piece
        for what, number in self.dialect.tally.items():
            self.job.note(f"lines of {self.file.name}: {number:,} {what}")
        if slow > _MANY_ROWS:
            self.job.note(f"{self.file.name} was read row by row, which is slower: it has comments or uneven rows")

    def error(self, cause: str, row: int = 0) -> DataError:
        before, line = self._blocks[bisect.bisect_right(self._blocks, row, key=lambda block: block[0]) - 1]
        found = next(itertools.islice(self._data_rows(self.dialect.rows(line)), row - before, None))
        return DataError(cause, self.file, found.line)

    def _parsed_blocks(self, columns: Sequence[int]) -> Iterator[tuple[int, str, Future]]:
        """Each block with its first line's number and its parsing, which starts a few blocks ahead."""
        ahead: deque[tuple[int, str, Future]] = deque()
        with threads() as pool:
            for line, block in self.dialect.text.blocks(self.dialect.start):
                ahead.append((line, block, pool.submit(self._parse, block, columns)))
                if len(ahead) > 4:
                    yield ahead.popleft()
            yield from ahead

    def _parse(self, block: str, columns: Sequence[int]) -> list[pa.Array] | None:
        """The columns, or None unless the block is nothing but even rows."""
        separator, data = self.dialect.separator, block.encode()
        if self._has_odd_lines(block, data):
            return None
        is_uneven = separator == SPACE and _holds(block, r"(?m)\t|  |^ | $")
        is_long = len(separator.encode()) > 1
        if '"' in block:
            mark = re.escape(separator)
            if is_uneven or is_long or not _holds(block, rf'^(("([^"]|"")*"|[^"\n{mark}]*)[\n{mark}])*$'):
                return None
        elif is_uneven:
            data = "\n".join(SPACE.join(line.split()) for line in block.split("\n")).encode()
        elif is_long:
            data, separator = block.replace(separator, "\x1f").encode(), "\x1f"
        # Spreadsheets end every row with the same run of empty fields.
        margin = data.count(separator.encode(), 0, data.index(b"\n")) + 1 - self.width
        if margin > 0 and '"' not in block:
            data = data.replace(separator.encode() * margin + b"\n", b"\n")
        names = [str(column) for column in range(self.width)]
        wanted = [names[column] for column in columns]
        try:
            table = pyarrow.csv.read_csv(
                pa.py_buffer(data),
                pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=len(data) + 1),
                pyarrow.csv.ParseOptions(delimiter=separator, newlines_in_values='"' in block),
                pyarrow.csv.ConvertOptions(include_columns=wanted, column_types=dict.fromkeys(wanted, pa.string())),
            )
        except pa.ArrowInvalid:
            return None
        return [column.chunk(0) if column.num_chunks == 1 else column.combine_chunks() for column in table.columns]

    def _has_odd_lines(self, block: str, data: bytes) -> bool:
        """Whether a line could be a comment, an empty row, a rule or the header again, or could have a remark."""
        codes = np.frombuffer(data, np.uint8)
        initials = data[:1] + codes[1:][codes[:-1] == ord("\n")].tobytes()
        header = self._header.text if self._header else None
        if header and header.encode()[:1] in initials and f"\n{header}" in f"\n{block}":
            return True
        # Most blocks are cleared by their lines' first characters, which is quicker than the search.
        if initials.isalnum() and not any(mark[0] in block for mark in self.dialect.marks):
            return False
        comments = (rf"^[ \t]*{re.escape(mark)}" for mark in self.dialect.marks)
        patterns = [f"^({RULE})$", r'^[" \t|,;]+$', *comments, self.dialect.remark]
        return _holds(block, "(?m)" + "|".join(filter(None, patterns)))

    def _data_rows(self, rows: Iterator[Row]) -> Iterator[Row]:
        for row in rows:
            # Files that were joined repeat their header.
            if self._header and row.fields == self._header.fields:
                self.dialect.tally["skipped as repeats of the header"] += 1
            else:
                yield row

    def _fit(self, row: Row) -> list[str]:
        """The row's fields, as many as there are columns. A length that casts doubt on them is refused."""
        line, fields, text = row
        if self.least_fields <= len(fields) <= self.width:
            return fields + [""] * (self.width - len(fields))
        if len(fields) < self.least_fields:
            skip = f"; if it is not an edge, pass {option('skip_rows', line)}" if fields == self.sample[0] else ""
            cause = f"expected {self.least_fields} fields, found {len(fields)}: {quote(text)}{skip}"
            raise DataError(cause, self.file, line)
        # Words or fractions after a bare edge are remarks. Whole numbers could be nodes, and under a header or
        # among features an extra field could have pushed the others along.
        is_bare_edge = self.least_fields and self.names is None and all(map(is_number, fields[: self.width]))
        is_vouched_for = self.least_fields and self.job.peek("columns")
        if not is_vouched_for and not (is_bare_edge and to_integer(fields[self.width]) is None):
            cause = f"expected {self.width} fields, found {len(fields)}: {quote(text)}{self.hint}"
            raise DataError(cause, self.file, line)
        self.dialect.tally[f"cut to {self.width} fields"] += 1
        return fields


def _holds(block: str, pattern: str) -> bool:
    """A search by pyarrow, which takes time in proportion to the block whatever the pattern."""
    return pc.match_substring_regex(block, pattern).as_py()
