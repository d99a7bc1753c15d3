"""A text table. pyarrow parses each block of plain rows; a block with anything else is split row by row."""

from __future__ import annotations

import bisect
import itertools
import re
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from .._dataset import DataError
from .._io.fields import is_number, to_integer
from .._io.files import File
from .._io.text import Text
from .._job import Job, option, quote
from .dialect import MARKS, REMARK_AFTER_NUMBERS, RULE, SPACE, Dialect, Row, is_prose
from .layout import SAMPLE, Top, first_rows, guess_separator, guess_shape, with_separator
from .table import Table, threads

_SPELLED = {"tab": "\t", "\\t": "\t", "space": SPACE, "comma": ",", "semicolon": ";"}
_MANY_ROWS = 1_000_000


class Delimited(Table):
    """An edge list or, given `is_node`, which tells whether a field names a node, a feature or label table.

    `skip` lines are passed over. With `presume_data`, only the usual names make a header.
    """

    def __init__(
        self,
        file: File,
        job: Job,
        is_node: Callable[[str], bool] | None = None,
        skip: int = 0,
        presume_data: bool = False,
    ) -> None:
        self.file, self.job, self._is_node = file, job, is_node
        prefix = "table_" if is_node else ""
        start = 1 + (skip if is_node else job.take("skip_rows") or skip)
        self.dialect, start = self._find_dialect(start, f"{prefix}separator")
        self.width, numeric = guess_shape(first_rows(self.dialect, start))
        self.dialect.width = self.width
        if 0 not in numeric and job.take("comments") is None:
            self.dialect.is_row = self._is_row
        top = Top(self.dialect, self._first(start), self.width, numeric, f"{prefix}header")
        header = job.take(top.flag)
        if header is None and presume_data and not numeric:
            header = any(top.has_usual_names(row.fields) for row in top.rows[:3])
        self._start = self._read_top(top, start, header)
        # In a column of text, what looks like a remark could be part of the text.
        ends_in_numbers = any(is_number(row.fields[-1]) for row in top.rows[1:] if len(row.fields) == self.width)
        if self.dialect.marks == MARKS and (self.names is None or ends_in_numbers):
            self.dialect.remark = self.dialect.remark or REMARK_AFTER_NUMBERS
        self.sample = [row.fields for row in self._first(self._start) if not self._is_header(row)]
        # For each block that has been read, the number of rows before it and its first line.
        self._blocks = [(0, self._start)]

    def _find_dialect(self, start: int, flag: str) -> tuple[Dialect, int]:
        comments, separator = self.job.take("comments"), self.job.take(flag)
        marks = MARKS if comments is None else () if comments == "none" else (comments,)
        dialect = Dialect(Text(self.file, self.job), ",", marks)
        line, text = next(dialect.text.lines(start), (start, ""))
        if declared := re.match(r'"?sep=(.)', text):
            separator, start = separator or declared[1], line + 1
        separator = separator if self.file.contents is None else ","
        separator = _SPELLED.get(separator, separator) or guess_separator(dialect, start, flag)
        return with_separator(dialect, separator), start

    def _is_row(self, fields: list[str]) -> bool:
        if self._is_node and self.width > 1:
            return any(map(self._is_node, fields))
        return not is_prose(fields[0])

    def _first(self, start: int) -> list[Row]:
        rows = list(itertools.islice(self.dialect.rows(start), SAMPLE))
        if not rows:
            raise DataError("holds no rows of data", self.file)
        return rows

    def _read_top(self, top: Top, start: int, header: bool | None) -> int:
        """Set the names, and return the first line below the titles and the header."""
        titles, self.names = top.find(header)
        for row in top.rows[:titles]:
            self.job.note(f"line {row.line} of {self.file.name} was skipped as a title: {quote(' '.join(row.fields))}")
        first = top.rows[titles]
        self._header = first if self.names else None
        if self.names is None:
            # SNAP and numpy.savetxt write the header as the last comment above the data.
            above = dict(itertools.takewhile(lambda pair: pair[0] < first.line, self.dialect.text.lines(start)))
            last = above[max(above)] if above else ""
            if self.dialect.is_marked(last) and '"' not in last:
                names, _ = self.dialect.split([last.strip().lstrip("".join(self.dialect.marks))])
                self.names = names if len(names) == self.width and top.has_usual_names(names) else None
            return first.line if titles or self.names or 0 in top.numeric else start
        if titles == len(top.rows) - 1:
            raise DataError("holds a header but no rows of data", self.file, first.line)
        if self.names[1:] == first.fields:
            self.job.note(f"the header of {self.file.name} is one name short, so each row starts with its own name")
        self.width = self.dialect.width = len(self.names)
        return first.line + first.text.count("\n") + 1

    def _is_header(self, row: Row) -> bool:
        """Files that were joined repeat their header."""
        return self._header is not None and row.fields == self._header.fields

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
            for line, block in self.dialect.text.blocks(self._start):
                ahead.append((line, block, pool.submit(self._parse, block, columns)))
                if len(ahead) > 4:
                    yield ahead.popleft()
            yield from ahead

    def _parse(self, block: str, columns: Sequence[int]) -> list[pa.Array] | None:
        """The columns, or None unless the block is nothing but even rows."""
        dialect, separator = self.dialect, self.dialect.separator
        odd_lines = [
            f'^({RULE}|[" \\t|,;]+)$',
            *(rf"^[ \t]*{re.escape(mark)}" for mark in dialect.marks),
            dialect.remark,
        ]
        if _holds(block, "(?m)" + "|".join(filter(None, odd_lines))) or (self._header and self._header.text in block):
            return None
        is_uneven = separator == SPACE and _holds(block, r"(?m)\t|  |^ | $")
        is_long = len(separator.encode()) > 1
        if '"' in block:
            mark = re.escape(separator)
            if is_uneven or is_long or not _holds(block, rf'^(("([^"]|"")*"|[^"\n{mark}]*)[\n{mark}])*$'):
                return None
        elif is_uneven:
            block = "\n".join(SPACE.join(line.split()) for line in block.split("\n"))
        elif is_long:
            block, separator = block.replace(separator, "\x1f"), "\x1f"
        # Spreadsheets end every row with the same run of empty fields.
        margin = block.count(separator, 0, block.index("\n")) + 1 - self.width
        if margin > 0 and '"' not in block:
            block = block.replace(separator * margin + "\n", "\n")
        names, data = [str(column) for column in range(self.width)], block.encode()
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

    def _data_rows(self, rows: Iterator[Row]) -> Iterator[Row]:
        for row in rows:
            if self._is_header(row):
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
