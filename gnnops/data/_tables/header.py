"""Guess which of a text table's first rows are titles, and whether a header follows them."""

from __future__ import annotations

import dataclasses
import re
from collections import Counter

from .._dataset import DataError
from .._io.fields import counts_rows, is_missing, is_number
from .._job import option, quote
from .dialect import SPACE, Dialect, Row
from .names import ENDS, IDS, LABELS, LIKE_AN_ID, SOURCES, TARGETS, is_named
from .table import SAMPLE

_ROLES = (SOURCES, TARGETS, ENDS, IDS, LABELS)
_MOST_TITLES = 20


def names_the_rows(names: list[str], firsts: list[str]) -> bool:
    """Whether most columns are named as the rows are, as in a matrix. A few numbers could agree by chance."""
    shared = set(names) & set(firsts)
    least = 4 if all(map(is_number, shared)) else 1
    return len(shared) > least and 2 * len(shared) > max(len(firsts), min(len(names), SAMPLE))


@dataclasses.dataclass
class Top:
    """The first rows of a table, among which the data starts. `flag` is the option that settles the header."""

    dialect: Dialect
    rows: list[Row]
    width: int
    numeric: list[int]
    flag: str

    def find(self, header: bool | None) -> tuple[int, list[str] | None]:
        """The number of title rows, and the columns' names if a header follows them."""
        index = 0
        while index < len(self.rows) - 1:
            if header is not False and self._is_above_row_names(index, header):
                return index, ["", *self.rows[index].fields]
            if not self._is_title(index, header):
                break
            index += 1
        row = self.rows[index]
        if not (self._is_header(index) if header is None else header):
            return index, None
        # An empty last name counts only if there are values below it.
        return index, row.fields + [""] * (len(row.fields) == self.width - 1 and self._ends_open(row))

    def has_usual_names(self, fields: list[str]) -> bool:
        """Whether the fields are named as columns usually are."""
        if self._is_from_a_data_frame(fields):
            return True
        if any(map(is_number, fields)):
            return False
        named = Counter(role for role in _ROLES for name in fields if is_named(role, name))
        is_node_table = self.flag != "header" and len(fields) >= self.width
        if is_node_table and (named[IDS] or named[LABELS]):
            return True
        return bool(named[SOURCES] and named[TARGETS]) or named[ENDS] == 2

    def _is_from_a_data_frame(self, fields: list[str]) -> bool:
        """Whether the columns are numbered, are named as the rows are, or follow an unnamed count of the rows."""
        first, *rest = fields
        start = next((index + 1 for index, row in enumerate(self.rows) if row.fields is fields), 0)
        below = [row.fields[0] for row in self.rows[start:]]
        if len(self.numeric) > 1 and len(set(fields)) == len(fields) and names_the_rows(rest, below):
            return True
        is_above_ids = first in ("", "name") or is_named(IDS, first) or LIKE_AN_ID.fullmatch(first)
        if not (rest and is_above_ids and self.rows[-1].fields[0]):
            return False
        if counts_rows(rest):
            # ",1" above a list of edges is an edge with a gap.
            return len(rest) > 1 or bool(first) or (rest == ["0"] and self.flag != "header")
        return not first and all(rest) and not any(map(is_number, rest)) and len(below) > 1 and counts_rows(below)

    def _is_title(self, index: int, header: bool | None) -> bool:
        """A lone cell, a row above the usual names, or words that do not fill the columns."""
        fields = self.rows[index].fields
        filled = list(filter(None, fields))
        is_blank_separated = self.dialect.separator == SPACE
        if self.has_usual_names(fields) and not (is_blank_separated and len(fields) > self.width):
            return False
        if all(map(is_number, filled)):
            # word2vec and node2vec open with the numbers of rows and of features.
            return (
                self.flag != "header" and is_blank_separated and self.width > 2 and fields[1:] == [str(self.width - 1)]
            )
        if len(filled) == 1 and self.width > 1:
            return True
        if header is not None or self._comes_back(index):
            return False
        below = range(index + 1, min(index + _MOST_TITLES, len(self.rows) - 1))
        if any(self.has_usual_names(self.rows[i].fields) and not self._is_built_like_data(i) for i in below):
            return True
        if len(fields) > self.width and is_blank_separated:
            return self._has_words_over_numbers(index) or not (self.numeric or self._is_built_like_data(index))
        lacks_last_name = self._ends_open(self.rows[index]) and not self._has_words_over_numbers(index + 1)
        return len(fields) + lacks_last_name < self.width and self._has_words_over_numbers(index)

    def _is_header(self, index: int) -> bool:
        """The usual names, or words above numbers, are a header. Values like those below are data."""
        row, is_last = self.rows[index], index == len(self.rows) - 1
        has_words = self._has_words_over_numbers(index)
        if self.has_usual_names(row.fields) and (has_words or not self._is_built_like_data(index)):
            if has_words or not self._comes_back(index):
                return True
        elif has_words and not is_last:
            has_numbers = any(is_number(value) for c, value in enumerate(row.fields) if c in self.numeric[:2])
            if not (has_numbers or self._comes_back(index) or self._has_words_over_numbers(index + 1)):
                return True
        else:
            is_data = is_last or self.numeric or any(map(is_number, row.fields)) or self._is_built_like_data(index)
            if is_data or self._comes_back(index, anywhere=True):
                return False
        choices = f"{option(self.flag, True)} or {option(self.flag, False)}"
        raise self._doubt(row, f"could be a header or data; say which with {choices}")

    def _is_above_row_names(self, index: int, header: bool | None) -> bool:
        """Whether this row names every column but a first one of row names, as R writes it."""
        row, *below = self.rows[index:]
        names, firsts, of_edges = row.fields, [other.fields[0] for other in below], self.flag == "header"
        if len(names) != self.width - 1 or len(names) < 1 + of_edges or not all(names) or self._ends_open(row):
            return False
        if len(set(firsts)) < len(firsts) or (of_edges and not all(map(str.isdecimal, firsts))):
            return False
        if self.has_usual_names(below[0].fields) or self._has_words_over_numbers(index + 1):
            return False
        # R quotes names and words, and no other numbers than the row names.
        is_quoted = row.text.startswith('"') and row.text.endswith('"') and below[0].text.startswith('"')
        has_bare_number = any(f'"{value}"' not in below[0].text[1:] for value in filter(is_number, below[0].fields[1:]))
        if is_quoted and has_bare_number and (len(names) > 1 or not is_number(names[0])):
            return True
        if len(names) == 1 or any(map(is_number, names)) or self._comes_back(index) or not (self.numeric or is_quoted):
            return False
        if header or is_quoted or names == [f"V{n}" for n in range(1, self.width)]:
            return True
        is_counted, is_usual = counts_rows(firsts), self.has_usual_names(names)
        could_be_prose = self.dialect.separator == SPACE and not is_usual
        if could_be_prose and (not is_counted if of_edges else names[0].istitle() and len(names[0]) > 1):
            return False
        if (is_counted and not could_be_prose) or not (of_edges or is_named(IDS, names[0])):
            return True
        advice = f"if it is a header and each row starts with a row name, pass {option(self.flag, True)}"
        raise self._doubt(row, f"has one field fewer than the rows below; {advice}")

    def _ends_open(self, row: Row) -> bool:
        return self.dialect.separator != SPACE and row.text.rstrip(" ").endswith(self.dialect.separator)

    def _has_words_over_numbers(self, index: int) -> bool:
        fields = self.rows[index].fields
        return any(not is_number(fields[c]) and not is_missing(fields[c]) for c in self.numeric if c < len(fields))

    def _comes_back(self, index: int, anywhere: bool = False) -> bool:
        """Whether a word of this row is a value further down, which a title's or a header's would not be."""
        line, fields, _ = self.rows[index]
        words = {value for value in fields if value and not is_number(value)}
        blocks = (part for part in self.dialect.text.blocks(line) if any(word in part[1] for word in words))
        rows = (row for first, block in blocks for row in self.dialect.rows_of(block, first))
        below = rows if anywhere else self.rows[index:]
        return any(row.fields != fields and not words.isdisjoint(row.fields) for row in below)

    def _is_built_like_data(self, index: int) -> bool:
        """Whether the first field is built like those below it: n17 like n4, or one hash like another."""
        first, *below = (row.fields[0] for row in self.rows[index:])
        shapes = {re.sub(r"\d+", "0", value) for value in below}
        is_alike = re.sub(r"\d+", "0", first) in shapes or (len(first) >= 8 and {*map(len, below)} == {len(first)})
        return is_alike and any(map(str.isdigit, first))

    def _doubt(self, row: Row, cause: str) -> DataError:
        title = f"; if it is a title, pass {option('skip_rows', row.line)}" if self.flag == "header" else ""
        return DataError(f"{quote(' '.join(row.fields))} {cause}{title}", self.dialect.text.file, row.line)
