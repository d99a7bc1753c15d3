"""What a row of a text table is: its separator, quotes and comments."""

from __future__ import annotations

import csv
import itertools
import re
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from .._dataset import DataError
from .._io.fields import CELL_ERROR, SAMPLE
from .._io.text import Text
from .._job import option

SPACE = " "
MARKS = ("#", "%", "//")
# An empty row, a Markdown table's rule, or a code fence.
RULE = r"[ \t|,;]+|[ \t|+:,;]*(--|==)[-= \t|+:,;]*|```\w*[ \t]*"
# Between blanks, a mark that stands alone starts a remark. Elsewhere one can only follow numbers and a space.
_REMARK_BETWEEN_BLANKS = r"^([^\"\n]*?[^\"\s])[ \t]+(#|%|//)([ \t]|$)"
_REMARK_AFTER_NUMBERS = r"^([-+\d. ]+[,;|\t][-+\d.,;|eE \t]*\d) +(#|//)"
_LINES_TO_SAMPLE = 100_000
_IS_RULE = re.compile(RULE).fullmatch
_PROSE = re.compile(r"\s*[#%/]+(\s|$|[-=*]{2})")
_LAST_FIELD_IN_BRACKETS = re.compile(r" (\{'|\[[-\d. ])")


class Row(NamedTuple):
    """A row's first line, its fields without the empty ones at the end, and its text."""

    line: int
    fields: list[str]
    text: str


@dataclass
class Dialect:
    """Splits the lines of one file.

    Attributes:
        separator: empty until it is known.
        marks: what starts a comment.
        start: the first line that counts.
        width: the number of fields in a row, once it is known.
        is_row: whether the fields of a line that starts with a mark, and is as wide as a row, are a row.
        has_remarks: whether a remark can follow numbers, in a table that is not separated by blanks.
        tally: for each thing that was done to rows, and that a note must count, how many.
        first_marked: the first line that was kept as a row although it starts with a mark.
    """

    text: Text
    separator: str
    marks: tuple[str, ...]
    start: int
    width: int | None = None
    is_row: Callable[[list[str]], bool] = lambda fields: False
    has_remarks: bool = False
    tally: Counter[str] = field(default_factory=Counter)
    first_marked: int | None = None

    @property
    def remark(self) -> str | None:
        """A pattern whose first group is the line without its remark."""
        if self.separator == SPACE:
            return _REMARK_BETWEEN_BLANKS if self.marks == MARKS else None
        return _REMARK_AFTER_NUMBERS if self.has_remarks else None

    def first_rows(self) -> Iterator[Row]:
        return itertools.islice(self.rows(self.start, self.start + _LINES_TO_SAMPLE), SAMPLE)

    def sample(self) -> list[Row]:
        """The first rows, of which there must be one."""
        if rows := list(self.first_rows()):
            return rows
        raise DataError(f"holds no rows of data in its first {_LINES_TO_SAMPLE:,} lines", self.text.file)

    def rows(self, start: int, stop: int = sys.maxsize) -> Iterator[Row]:
        """The rows that begin on the lines from `start` to before `stop`."""
        for first, block in self.text.blocks(start):
            if first >= stop:
                return
            yield from self.rows_of(block, first, stop)

    def rows_of(self, block: str, first: int, stop: int = sys.maxsize) -> Iterator[Row]:
        """The rows of a block whose first line has this number."""
        lines, end, remark = block.split("\n"), 0, self.remark
        for index, line in enumerate(lines[: stop - first]):
            if index < end or not line or (not line[0].isalnum() and _IS_RULE(line)):
                continue
            if self.is_marked(line) and self._is_comment(lines, index, first):
                continue
            if remark and any(mark in line for mark in MARKS) and (kept := re.match(remark, line)):
                lines[index] = kept[1]
                self.tally["cut at a remark"] += 1
            try:
                fields, end = self.split(lines, index)
            except csv.Error as error:
                cause = f"a quoted field is not closed properly ({error})"
                raise DataError(cause, self.text.file, first + index) from error
            while fields and not fields[-1]:
                fields.pop()
            if fields:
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

    def _tidy(self, line: str) -> str:
        """Drop the blanks that people type after a closing quote, which `csv` refuses."""
        if self.separator == SPACE:
            return line.replace("\t", " ").strip()
        return re.sub(rf'(?<!")" +(?={re.escape(self.separator)}|$)', '"', line)

    def _is_comment(self, lines: list[str], index: int, first: int) -> bool:
        if self.separator == SPACE and is_prose(lines[index]):
            return True
        try:
            fields, _ = self.split(lines, index)
        except csv.Error:
            return True
        if self.width is not None and (len(fields) < self.width or any(fields[self.width :])):
            return True
        if self.is_row(fields):
            self.first_marked = self.first_marked or first + index
            return False
        if any(fields[1:]):
            self.tally[f"skipped as comments, although as wide as a row; see {option('comments', 'none')}"] += 1
        return True


def is_prose(line: str) -> bool:
    """Whether a comment mark is followed by a blank or a rule, as that of an id such as #ai is not."""
    return _PROSE.match(line) is not None
