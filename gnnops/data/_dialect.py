"""How a table's lines split into fields: its separator, quotes and comments."""

from __future__ import annotations

import csv
import itertools
import re
from collections import Counter
from collections.abc import Iterable, Iterator

from ._dataset import DataError
from ._fields import CELL_ERROR, is_number
from ._job import Job, option
from ._text import Text

Row = tuple[int, list[str]]
SAMPLE = 100
SPACE = " "
_SEPARATORS = ("\t", ";", "|", ",")
_SPELLED = {"tab": "\t", "\\t": "\t", "space": SPACE, "comma": ",", "semicolon": ";"}
_MARKERS = ("#", "%", "//")
_RULE = re.compile(r"[\s|+:,;]*(--|==)[-=\s|+:,;]*|```\w*\s*")
_REMARK_AFTER_NUMBERS = re.compile(r"(\s*+\d[\d.]*+[\s,;|]++\d[-+\d\s.,;|eE]*+)(#|%\s|//).*")


class Dialect:
    """Splits the lines of one file, with a separator that is given or else found from its first lines."""

    def __init__(self, text: Text, job: Job, start: int, separator: str | None) -> None:
        self.text, self.start = text, start
        comments = job.take("comments")
        self.markers = _MARKERS if comments is None else () if comments == "none" else (comments,)
        # By number of fields, the first comment that could be a row, as "#python,#java" could.
        self.doubtful_comments: dict[int, int] = {}
        lines = (row for row in text.lines(start) if not self.is_comment(row[1]))
        sample = list(itertools.islice(lines, SAMPLE))
        if sample and (declared := re.match(r'"?sep=(.)', sample[0][1])):
            separator, self.start = separator or declared[1], sample[0][0] + 1
        self.separator = _SPELLED.get(separator, separator) if separator else self._choose(sample)

    def is_comment(self, line: str) -> bool:
        line = line.lstrip()
        return line.startswith(self.markers) and not CELL_ERROR.match(line)

    def rows(self, start: int | None = None) -> Iterator[Row]:
        """The rows that hold something, without their trailing empty fields."""
        lines = self.text.lines(start or self.start)
        for number, line in lines:
            if self.is_comment(line):
                if re.match(r"\s*(#|%|//)\w", line):
                    count = len(line.split(None if self.separator == SPACE else self.separator))
                    self.doubtful_comments.setdefault(count, number)
                continue
            try:
                fields = self.split(line, self.separator, (rest for _, rest in lines))
            except csv.Error as error:
                cause = f"a quoted field is not closed properly ({error})"
                raise DataError(cause, self.text.file, number) from error
            if fields:
                yield number, fields

    def split(self, line: str, separator: str, following: Iterable[str] = ()) -> list[str]:
        """One row's fields. A quoted field may go on into the `following` lines."""
        if ("--" in line or "==" in line or "```" in line) and _RULE.fullmatch(line):
            return []
        if self.markers == _MARKERS and ("#" in line or "%" in line or "//" in line):
            if (remark := _REMARK_AFTER_NUMBERS.fullmatch(line)) and not CELL_ERROR.search(line):
                line = remark[1]
            elif separator == SPACE and '"' not in line:
                line = re.split(r"\s#\s", line)[0]
        # NetworkX ends each line with a dict of the edge's attributes.
        if separator == SPACE and line.endswith("}") and (start := line.find(" {'")) > 0:
            return [*self.split(line[:start], separator), line[start + 1 :]]
        if '"' in line and len(separator) == 1:
            if separator == SPACE:
                line = line.replace("\t", " ").strip()
            else:
                line = re.sub(rf'" +(?={re.escape(separator)}|$)', '"', line)
            lines = (part + "\n" for part in itertools.chain([line], following))
            fields = next(csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True))
        else:
            fields = line.split(None if separator == SPACE else separator)
        fields = [field.strip() for field in fields]
        while fields and not fields[-1]:
            fields.pop()
        return fields

    def _choose(self, sample: list[tuple[int, str]]) -> str:
        """The separator that gives leading numbers, or failing that the most even rows."""
        scores = {}
        for separator in (*_SEPARATORS, SPACE):
            rows = [self._try_split(line, separator) for _, line in sample]
            # Titles come first, so the later half of the sample shows what a row looks like.
            rows = [row for row in rows if row]
            later = rows[len(rows) // 2 :]
            opens_with_numbers = bool(rows) and len(rows[0]) > 1 and all(map(is_number, rows[0]))
            if opens_with_numbers or 2 * sum(len(row) > 1 for row in later) >= max(len(later), 1):
                leading = (list(itertools.dropwhile(lambda field: not field, row))[:2] for row in rows)
                numeric = sum(len(pair) == 2 and all(map(is_number, pair)) for pair in leading)
                even = Counter(len(row) for row in rows if len(row) > 1).most_common(1)[0][1]
                scores[separator] = (numeric if 2 * numeric >= len(later) else 0, separator != SPACE, even)
        if not scores:
            return ","
        best = [separator for separator in scores if scores[separator] == max(scores.values())]
        numeric_start = scores[best[0]][0] > 0
        if best == [","] and not numeric_start and SPACE in scores:
            # In "ann bob 0,5" the comma is a decimal mark, and in "Route 6,5" it is not.
            words = [word for _, line in sample for word in line.split() if "," in word]
            best += [SPACE] if all(map(is_number, words)) else []
        if len(best) > 1 and best[0] != "\t" and not numeric_start:
            cause = f"both {best[0]!r} and {best[1]!r} could be the separator; say which with "
            raise DataError(cause + option("separator"), self.text.file, sample[-1][0])
        return best[0]

    def _try_split(self, line: str, separator: str) -> list[str]:
        if not line.strip(',;|" \t'):
            return []
        try:
            return self.split(line, separator)
        except csv.Error:
            return [line]
