"""Find where a table's data begins, below any title and header."""

from __future__ import annotations

import itertools
import re
from collections import Counter

from ._dataset import DataError
from ._dialect import SAMPLE, SPACE, Dialect, Row
from ._fields import ENDS, IDS, LABELS, SOURCES, TARGETS, counts_rows, is_missing, is_named, is_number
from ._job import option, quote

_TITLE_ROWS = 20
_LONG_RUN = 20


class Heading:
    """The top of a table.

    Attributes:
        names: the header's fields, or None.
        has_row_names: whether the header has no field above the first column, as R writes it. `names` has "" there.
        titles: the rows above the header or the data, which are skipped.
        sample: the first rows of data.
        width: the usual number of fields in a row of data.
    """

    def __init__(self, dialect: Dialect, header: bool | None, flag: str) -> None:
        self._dialect, self._flag = dialect, flag
        rows = self._rows = list(itertools.islice(dialect.rows(), SAMPLE))
        if not rows:
            raise DataError("holds no rows of data", dialect.text.file)
        later = [fields for _, fields in rows[len(rows) // 2 :]]
        lengths, overall = Counter(map(len, later)), Counter(len(fields) for _, fields in rows)
        self.width = max(lengths, key=lambda length: (lengths[length], overall[length], length))
        if self.width == 1 and all(map(is_number, rows[0][1])):
            self.width = len(rows[0][1])
        self._numeric = [
            column
            for column in range(self.width)
            if 2 * sum(is_number(_field(fields, column)) for fields in later) > len(later)
        ]
        top = 0
        while top < len(rows) - 1 and self._is_title(rows[top][1]):
            top += 1
        if flag != "header" and header is not False and self._has_empty_last_name(top):
            rows[top][1].append("")
        short = (index for index in range(top + 1) if header is not False and self._is_short_header(index, header))
        above_row_names = next(short, None)
        self.has_row_names = above_row_names is not None
        if above_row_names is not None:
            top, header = above_row_names, True
        elif header is None:
            top, header = self._find(top)
            # Names that hold spaces, as in "From Node To Node", cannot be matched with the columns.
            if header and dialect.separator == SPACE and len(rows[top][1]) > max(lengths):
                top, header = top + 1, False
        self.titles = rows[:top]
        self.names = rows[top][1] if header else None
        self.sample = rows[top + header :]
        if not self.sample:
            raise DataError("holds a header but no rows of data", dialect.text.file, rows[top][0])
        if self.names is None:
            self.names = self._commented_names()
        elif self.has_row_names or (len(self.names) == self.width - 1 and self._rows_are_numbered()):
            self.names, self.has_row_names = ["", *self.names], True

    def _is_title(self, fields: list[str]) -> bool:
        filled = [field for field in fields if field]
        return len(filled) == 1 and self.width > 1 and not is_number(filled[0]) and not self._is_known(fields)

    def _rows_are_numbered(self) -> bool:
        return all(fields[0] == str(count) for count, (_, fields) in enumerate(self.sample, 1))

    def _has_empty_last_name(self, index: int) -> bool:
        """Whether this row is a header that ends in a separator, above a last column that has values."""
        (line, names), *below = self._rows[index:]
        if len(names) != self.width - 1 or len(names) < 2 or not below or any(map(is_number, names)):
            return False
        if not self._has_words_over_numbers(names) or self._has_words_over_numbers(below[0][1]):
            return False
        return next(self._dialect.text.lines(line))[1].rstrip(" ").endswith(self._dialect.separator)

    def _is_short_header(self, index: int, header: bool | None) -> bool:
        """Whether this row names every column but a first one of row names, rather than being a title or data."""
        (line, names), *below = self._rows[index:]
        of_edges, separator = self._flag == "header", self._dialect.separator
        firsts = [fields[0] for _, fields in below]
        if len(names) != self.width - 1 or len(names) < 1 + of_edges or not below or not all(names):
            return False
        if len(set(firsts)) < len(firsts) or (of_edges and not all(map(str.isdecimal, firsts))):
            return False
        if self._is_known(below[0][1]) or self._has_words_over_numbers(below[0][1]):
            return False
        (_, top), *rest = itertools.takewhile(lambda row: row[0] <= below[0][0], self._dialect.text.lines(line))
        top, row, is_counted = top.strip(" "), rest[-1][1].lstrip(), counts_rows(firsts)
        if top.endswith(separator):
            return False
        # R quotes names and words, and no other numbers than the row names.
        quotes_names = top.startswith('"') and top.endswith('"') and row.startswith('"')
        quotes_numbers = any(is_number(field) and f'"{field}"' in row[len(firsts[0]) + 2 :] for field in below[0][1])
        if quotes_names and self._numeric and not quotes_numbers and (len(names) > 1 or not is_number(names[0])):
            return True
        if len(names) == 1 or any(map(is_number, names)) or self._comes_back(index):
            return False
        if names == [f"V{n}" for n in range(1, self.width)] or (header and (self._numeric or quotes_names)):
            return True
        if self._is_shaped_like_data(index) or not (self._numeric or quotes_names):
            return False
        could_be_prose = separator == SPACE and not quotes_names
        if is_counted and (self._is_known(names) or not could_be_prose):
            return True
        if not of_edges:
            if could_be_prose and names[0].istitle() and len(names[0]) > 1 and "".join(names).isalpha():
                return False
            if is_counted or not is_named(IDS, names[0]):
                return True
        elif self._is_known(names) or (could_be_prose and not is_counted and len(below) < _LONG_RUN):
            return False
        raise DataError(
            f"{quote(' '.join(names))} has one field fewer than the rows below; if it is a header and each row starts "
            f"with a row name, pass {option(self._flag, True)}; "
            + (f"if it is a title, pass {option('skip_rows', line)}" if of_edges else "if not, name every column"),
            self._dialect.text.file,
            line,
        )

    def _is_known(self, fields: list[str]) -> bool:
        """Whether the row has the names that headers usually have."""

        def count(pattern: re.Pattern[str]) -> int:
            return sum(is_named(pattern, field) for field in fields)

        if len(fields) > 1 and (not fields[0] or is_named(IDS, fields[0])):
            numbered = ([str(n + base) for n in range(len(fields) - 1)] for base in (0, 1))
            # pandas names columns 0, 1 and so on; but ",1" above a list of edges is an edge with a gap.
            enough = len(fields) > 2 or fields[0] or (self._flag != "header" and fields[1] == "0")
            if enough and fields[1:] in numbered and self._rows[-1][1][0]:
                return True
        if any(map(is_number, fields)):
            return False
        if len(fields) == self.width > 1 and not fields[0] and all(fields[1:]):
            # pandas leaves the name above its row numbers empty.
            below = itertools.dropwhile(lambda row: row is not fields, (row for _, row in self._rows))
            firsts = [row[0] for row in below][1:]
            if len(firsts) > 1 and firsts[0] == "0" and counts_rows(firsts):
                return True
        if (count(SOURCES) and count(TARGETS)) or count(ENDS) == 2:
            return True
        return self._flag != "header" and len(fields) >= self.width and count(IDS) + count(LABELS) > 0

    def _has_words_over_numbers(self, fields: list[str]) -> bool:
        found = (_field(fields, column) for column in self._numeric)
        return any(not is_number(field) and not is_missing(field) for field in found)

    def _comes_back(self, index: int, whole_file: bool = False) -> bool:
        """Whether a word of this row is a value further down, which a title's or a header's would not be."""
        line, fields = self._rows[index]
        words = {field for field in fields if field and not is_number(field)}
        rows = self._dialect.rows() if whole_file else self._rows
        return any(number > line and row != fields and not words.isdisjoint(row) for number, row in rows)

    def _is_shaped_like_data(self, index: int) -> bool:
        """Whether the first field is built like those below it: n17 like n4, or one hash like another."""
        first, *below = (fields[0] for _, fields in self._rows[index:])
        if not re.search(r"\d", first):
            return False
        shapes = {re.sub(r"\d+", "0", field) for field in below}
        return re.sub(r"\d+", "0", first) in shapes or (len(first) >= 8 and {*map(len, below)} == {len(first)})

    def _find(self, top: int) -> tuple[int, bool]:
        """The index of the first row that is not a title, and whether it is a header."""
        rows = self._rows
        for index in range(top, min(top + _TITLE_ROWS, len(rows))):
            fields = rows[index][1]
            if self._is_known(fields):
                if self._has_words_over_numbers(fields):
                    return index, True
                if self._is_shaped_like_data(index):
                    break
                if self._comes_back(index):
                    raise self._doubt(rows[index])
                return index, True
            if all(is_number(field) for field in fields if field) or self._comes_back(index):
                break

        # Words above a column of numbers are a title or a header.
        end = top
        while end < len(rows) - 1 and self._has_words_over_numbers(rows[end][1]):
            end += 1
        if end > top:
            full = [i for i in range(top, end) if self._fills_a_row(rows[i][1])]
            for index in full:
                numbers = any(is_number(_field(rows[index][1], column)) for column in self._numeric[:2])
                if numbers or index != end - 1 or self._comes_back(index):
                    raise self._doubt(rows[index])
            return (end - 1, True) if full else (end, False)

        # With spaces between fields, a title is a row of the wrong length.
        while top < len(rows) - 1 and self._dialect.separator == SPACE and len(rows[top][1]) > self.width:
            if self._numeric or self._comes_back(top) or self._is_shaped_like_data(top):
                break
            top += 1
        if any(map(is_number, rows[top][1])) or top == len(rows) - 1 or self._is_shaped_like_data(top):
            return top, False
        if self._numeric or self._comes_back(top, whole_file=True):
            return top, False
        raise self._doubt(rows[top])

    def _fills_a_row(self, fields: list[str]) -> bool:
        return len(fields) == self.width if self._dialect.separator == SPACE else len(fields) >= self.width

    def _doubt(self, row: Row) -> DataError:
        return DataError(
            f"cannot tell whether {quote(' '.join(row[1]))} is a header or data; say which with "
            f"{option(self._flag, True)} or {option(self._flag, False)}"
            + (f", or pass over a title with {option('skip_rows')}" if self._flag == "header" else ""),
            self._dialect.text.file,
            row[0],
        )

    def _commented_names(self) -> list[str] | None:
        """A header written as the last comment above the data, as SNAP and `numpy.savetxt` do."""
        dialect, first = self._dialect, self.sample[0][0]
        above = ""
        for _, line in itertools.takewhile(lambda row: row[0] < first, dialect.text.lines(dialect.start)):
            above = line
        if dialect.is_comment(above) and '"' not in above:
            fields = dialect.split(above.strip().lstrip("".join(dialect.markers)), dialect.separator)
            if len(fields) == self.width and self._is_known(fields):
                dialect.doubtful_comments.clear()
                return fields
        return None


def _field(fields: list[str], column: int) -> str:
    return fields[column] if column < len(fields) else ""
