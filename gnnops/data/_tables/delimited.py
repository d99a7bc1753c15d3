"""Split a text table whose layout is given.

pyarrow parses each block of plain rows. It knows no comments or uneven rows, and lets an open quote swallow the
rows below, so `csv` splits the other blocks.
"""

import csv
import itertools
import re
import sys
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from .._dataset import DataError
from .._io.fields import CELL_ERROR, SAMPLE, is_number, to_integer
from .._io.files import File
from .._io.text import Text
from .._job import Job, option, quote
from .table import Table

SPACE = " "
MARKS = ("#", "%", "//")
LINES_TO_SAMPLE = 100_000
IF_LISTS = f"if each line is a node and all its neighbours, pass {option('adjacency_lists', True)}"
_IF_ESCAPED = '; write a quote inside a field as "" and not as \\", as R does with write.csv or qmethod="double"'
# An empty row, a Markdown table's rule, or a code fence.
RULE = re.compile(r"[ \t|,;]+|[ \t|+:,;]*(--|==)[-= \t|+:,;]*|```\w*[ \t]*")
# A comment mark that a blank or a ruled line follows. The mark of an id such as #ai has neither.
PROSE = re.compile(r"\s*[#%/]+(\s|$|[-=*]{2})")
_LAST_FIELD_IN_BRACKETS = re.compile(r" (\{'|\[[-\d. ])")
_MANY_ROWS = 1_000_000


class Row(NamedTuple):
    """A row's first line, its fields without the empty ones at the end, and its text."""

    line: int
    fields: list[str]
    text: str


@dataclass
class Delimited(Table):
    """A table in a text file.

    Attributes:
        marks: what starts a comment.
        start: the first line that counts.
        is_row: given the fields of a line that starts with a comment mark and is as wide as a row, whether it is one.
        remark: a pattern whose first group is a line without the remark at its end.
        header: the row that the names came from, which files that were joined repeat.
        first_marked: the first line that was kept as a row although it starts with a mark.
    """

    file: File
    job: Job
    text: Text
    separator: str
    marks: tuple[str, ...]
    start: int
    width: int = 0
    is_row: Callable[[list[str]], bool] = lambda fields: False
    remark: str | None = None
    header: Row | None = None
    first_marked: int | None = None
    declared_rows: int | None = None
    _tally: Counter[str] = field(default_factory=Counter)
    # For each block that has been read, the number of rows before it and its first line.
    _blocks: list[tuple[int, int]] = field(default_factory=list)

    def pieces(self, columns: Sequence[int]) -> Iterator[list[pa.Array]]:
        self._tally, self._blocks, self.first_marked = Counter(), [], None
        count = slow = 0
        for line, block in self.text.blocks(self.start):
            self._blocks.append((count, line))
            if (piece := self._parse_plain(block, columns)) is None:
                rows = [self._fit(row) for row in self.rows_of(block, line)]
                piece = [pa.array([fields[column] for fields in rows], pa.string()) for column in columns]
                slow += len(rows)
            count += len(piece[0])
            yield piece
        for what, number in self._tally.items():
            self.job.note(f"lines of {self.file.name}: {number:,} {what}")
        if slow > _MANY_ROWS:
            self.job.note(f"{self.file.name} was read row by row, which is slower: it has comments or uneven rows")

    def error(self, cause: str, row: int = 0) -> DataError:
        before, line = max((block for block in self._blocks if block[0] <= row), default=(0, self.start))
        return DataError(cause, self.file, next(itertools.islice(self._rows(line), row - before, None)).line)

    def first_rows(self) -> Iterator[Row]:
        return itertools.islice(self._rows(self.start, self.start + LINES_TO_SAMPLE), SAMPLE)

    def rows_of(self, block: str, first: int, stop: int = sys.maxsize) -> Iterator[Row]:
        """The rows of a block whose first line has this number, as far as line `stop`."""
        lines, end = block.split("\n"), 0
        for index, line in enumerate(lines[: stop - first]):
            if index < end or not line or RULE.fullmatch(line):
                continue
            if self.is_marked(line):
                if self._is_comment(lines, index):
                    continue
                self.first_marked = self.first_marked or first + index
            if self.remark and any(mark in line for mark in MARKS) and (kept := re.match(self.remark, line)):
                lines[index] = kept[1]
                self._tally["cut at a remark"] += 1
            try:
                fields, end = self.split(lines, index)
            except csv.Error as error:
                cause = f"a quoted field is not closed properly ({error})" + _IF_ESCAPED * ('\\"' in line)
                raise DataError(cause, self.file, first + index) from error
            if self._are_rows(lines[index:end]):
                cause = f"a quote opens here and closes on line {first + end - 1:,}, which would make one row of them"
                raise DataError(f"{cause} all; remove the stray quotes", self.file, first + index)
            while fields and not fields[-1]:
                fields.pop()
            if self.header and fields == self.header.fields:
                self._tally["skipped as repeats of the header"] += 1
            elif fields:
                yield Row(first + index, fields, "\n".join(lines[index:end]))

    def split(self, lines: list[str], index: int = 0) -> tuple[list[str], int]:
        """The fields of the row that starts at `lines[index]`, and the index of the line after that row."""
        line, separator = lines[index], self.separator
        # NetworkX ends each line with a dict of the edge's attributes.
        if separator == SPACE and line.endswith(("}", "]")) and (last := _LAST_FIELD_IN_BRACKETS.search(line)):
            return [*line[: last.start()].split(), line[last.start() + 1 :]], index + 1
        if '"' not in line or len(separator) > 1:
            return [part.strip() for part in line.split(None if separator == SPACE else separator)], index + 1
        following = (self._tidy(lines[later]) + "\n" for later in range(index, len(lines)))
        reader = csv.reader(following, delimiter=separator, skipinitialspace=True, strict=True)
        return [part.strip() for part in next(reader)], index + reader.line_num

    def is_marked(self, line: str) -> bool:
        return line.lstrip().startswith(self.marks) and not CELL_ERROR.match(line.lstrip())

    def _rows(self, start: int, stop: int = sys.maxsize) -> Iterator[Row]:
        for first, block in itertools.takewhile(lambda pair: pair[0] < stop, self.text.blocks(start)):
            yield from self.rows_of(block, first, stop)

    def _are_rows(self, lines: list[str]) -> bool:
        """Whether the lines that one pair of quotes spans are each as wide as a row, as a text's lines are not."""
        if len(lines) < 2 or self.width < 2:
            return False
        rows = [line.split(None if self.separator == SPACE else self.separator) for line in lines if line]
        # Two lines of a text can be that wide by chance, so there the quote must open among the ids.
        if len(lines) == 2 and not any(value.count('"') % 2 for value in rows[0][:2]):
            return False
        return sum(len(fields) == self.width and all(fields[:2]) for fields in rows) >= 0.9 * len(rows)

    def _tidy(self, line: str) -> str:
        """Drop the blanks that people type after a closing quote, which `csv` refuses."""
        if self.separator == SPACE:
            return line.replace("\t", " ").strip()
        return re.sub(rf'(?<!")" +(?={re.escape(self.separator)}|$)', '"', line)

    def _is_comment(self, lines: list[str], index: int) -> bool:
        if self.separator == SPACE and PROSE.match(lines[index]):
            return True
        try:
            fields, _ = self.split(lines, index)
        except csv.Error:
            return True
        if self.width and (len(fields) < self.width or any(fields[self.width :])):
            return True
        is_comment = not self.is_row(fields)
        if is_comment and any(fields[1:]):
            self._tally[f"skipped as comments, although as wide as a row; see {option('comments', 'none')}"] += 1
        return is_comment

    def _fit(self, row: Row) -> list[str]:
        """The row's fields, as many as there are columns. A length that casts doubt on them is refused."""
        line, fields, text = row
        if self.least_fields <= len(fields) <= self.width:
            return fields + [""] * (self.width - len(fields))
        lists = f"; {IF_LISTS}" if self.least_fields and self.names is None else ""
        if len(fields) < self.least_fields:
            skip = f"; if it is not an edge, pass {option('skip_rows', line)}" if fields == self.sample[0] else ""
            cause = f"expected {self.least_fields} fields, found {len(fields)}: {quote(text)}{skip}{lists}"
            raise DataError(cause, self.file, line)
        # A longer row is cut if the rest is a remark: marked as one or, in a list of edges without a header, words
        # after numbers. A further whole number could be a node, and elsewhere a stray separator could shift the fields.
        extra = next(filter(None, fields[self.width :]))
        follows_numbers = all(map(is_number, filter(None, fields[: self.width])))
        is_marked = PROSE.match(extra) or (follows_numbers and self.is_marked(extra))
        is_bare = self.names is None and follows_numbers and to_integer(extra) is None
        if not is_marked and not (self.least_fields and (is_bare or self.job.peek("columns"))):
            cause = f"expected {self.width} fields, found {len(fields)}: {quote(text)}{lists}{self.hint}"
            raise DataError(cause, self.file, line)
        self._tally[f"cut to {self.width} fields"] += 1
        return fields

    def _parse_plain(self, block: str, columns: Sequence[int]) -> list[pa.Array] | None:
        """The columns, or None unless the block is nothing but even rows."""
        if self._has_odd_lines(block):
            return None
        separator, mark = self.separator, re.escape(self.separator)
        is_uneven = len(separator.encode()) > 1 or (separator == SPACE and _holds(block, r"(?m)\t|  |^ | $"))
        if '"' in block:
            if is_uneven or not _holds(block, rf'^(("([^"]|"")*"|[^"\n{mark}]*)[\n{mark}])*$'):
                return None
        else:
            if is_uneven:  # pyarrow splits at one byte.
                rows = (line.split(None if separator == SPACE else separator) for line in block.split("\n"))
                block, separator = "\n".join(map("\x1f".join, rows)), "\x1f"
            # Spreadsheets end every row with the same run of empty fields.
            if (margin := block.count(separator, 0, block.index("\n")) + 1 - self.width) > 0:
                block = block.replace(separator * margin + "\n", "\n")
        names, wanted, data = list(map(str, range(self.width))), list(map(str, columns)), block.encode()
        try:
            table = pyarrow.csv.read_csv(
                pa.py_buffer(data),
                pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=len(data) + 1),
                pyarrow.csv.ParseOptions(delimiter=separator, newlines_in_values='"' in block),
                pyarrow.csv.ConvertOptions(include_columns=wanted, column_types=dict.fromkeys(wanted, pa.string())),
            )
        except pa.ArrowInvalid:
            return None
        if '"' in block and table.num_rows < block.count("\n") and self._could_hide_rows(block):
            return None
        return [column.chunk(0) if column.num_chunks == 1 else column.combine_chunks() for column in table.columns]

    def _could_hide_rows(self, block: str) -> bool:
        """Whether a line with an unpaired quote is as wide as a row, and so is the next line."""
        pairs = (pair for pair in itertools.pairwise(filter(None, block.split("\n"))) if pair[0].count('"') % 2)
        return any(all(line.count(self.separator) + 1 == self.width for line in pair) for pair in pairs)

    def _has_odd_lines(self, block: str) -> bool:
        """Whether a line could be a comment, an empty row, a rule or the header again, or could have a remark."""
        if self.header and f"\n{self.header.text}" in f"\n{block}":
            return True
        # Most blocks are cleared by this, which is quicker than the search.
        if not re.search(r"\n\W", f"\n{block}") and not any(mark[0] in block for mark in self.marks):
            return False
        comments = (rf"^[ \t]*{re.escape(mark)}" for mark in self.marks)
        patterns = [f"^({RULE.pattern})$", r'^[" \t|,;]+$', *comments, self.remark]
        return _holds(block, "(?m)" + "|".join(filter(None, patterns)))


def _holds(block: str, pattern: str) -> bool:
    """A search by pyarrow, which takes time in proportion to the block whatever the pattern."""
    return pc.match_substring_regex(block, pattern).as_py()
