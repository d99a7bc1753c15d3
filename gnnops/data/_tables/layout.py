"""Every guess about a text table's layout: its separator, comments, titles and header. An option overrules each."""

from __future__ import annotations

import contextlib
import itertools
import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace

from .._dataset import DataError
from .._io.fields import counts_rows, is_missing, is_number
from .._job import Job, option, quote
from .delimited import Delimited
from .dialect import MARKS, SPACE, Dialect, Row, is_prose
from .names import ENDS, IDS, LABELS, SOURCES, TARGETS, is_id_name, is_named, names_the_rows

_COLUMNS_TO_SAMPLE, _MOST_TITLES = 5_000, 20


def guess_layout(dialect: Dialect, job: Job, is_node: Callable[[str], bool] | None, is_triples: bool) -> Delimited:
    """Fill in the dialect of an edge list or, given `is_node`, of a feature or label table."""
    prefix, file = "table_" if is_node else "", dialect.text.file
    dialect.separator = dialect.separator or _guess_separator(dialect, f"{prefix}separator")
    dialect.width, numeric = _guess_shape(_telling_rows(dialect))
    if job.peek("comments") is None and 0 not in numeric:
        # A line such as "#ai,red" is a row if it names a node. An edge's ids are checked once all are known.
        names_a_node = is_node if dialect.width > 1 else None
        dialect.is_row = lambda fields: any(map(names_a_node, fields)) if names_a_node else not is_prose(fields[0])

    top = _Top(dialect, dialect.sample(), dialect.width, numeric, of_edges=is_node is None)
    has_header = job.take(f"{prefix}header")
    if has_header is None and is_triples and not numeric:
        has_header = any(map(top.is_usual_header, range(len(top.rows[:3]))))
    titles, names = top.find(has_header)
    for row in top.rows[:titles]:
        job.note(f"line {row.line} of {file.name} was skipped as a title: {quote(' '.join(row.fields))}")
    first = top.rows[titles]
    header = first if names else None
    if names and names[1:] == first.fields:
        job.note(f"the header of {file.name} is one name short, so each row's first field was taken as its name")
    names = names or top.commented_names(first.line)
    # Comments above the first row that could be rows themselves stay in, to be counted.
    if titles or names or 0 in numeric:
        dialect.start = first.line + (first.text.count("\n") + 1 if header else 0)
    # In a column of text, what looks like a remark could be part of the text.
    ends_in_numbers = any(is_number(row.fields[-1]) for row in top.rows[1:] if len(row.fields) == top.width)
    dialect.has_remarks = dialect.marks == MARKS and (names is None or ends_in_numbers)
    dialect.width = len(names) if names else top.width
    return Delimited(dialect, job, dialect.width, names, header)


def _telling_rows(dialect: Dialect) -> list[Row]:
    """The rows that show the layout, up to a broken quote. Ids such as #ai count only if there is little else."""
    rows: list[Row] = []
    lenient = replace(dialect, is_row=lambda fields: len(fields) > 1 and not is_prose(fields[0]))
    with contextlib.suppress(DataError):
        rows.extend(lenient.first_rows())
    unmarked = [row for row in rows if not dialect.is_marked(row.text)]
    return unmarked if len(unmarked) > 1 or any(is_number(row.fields[0]) for row in unmarked) else rows


def _guess_separator(dialect: Dialect, flag: str) -> str:
    """The one that sets off a column named for ids, or else gives leading numbers, or else the most even rows."""
    scores, rows = {}, {}
    for separator in "\t;|," + SPACE:
        rows[separator] = _telling_rows(replace(dialect, separator=separator))
        split = [row.fields for row in rows[separator]]
        # Titles come first, so the later half shows what a row looks like.
        later = split[len(split) // 2 :]
        opens_with_numbers = bool(split) and len(split[0]) > 1 and all(map(is_number, split[0]))
        if opens_with_numbers or 2 * sum(len(fields) > 1 for fields in later) >= max(len(later), 1):
            leading = (list(filter(None, fields))[:2] for fields in split)
            numeric = sum(len(pair) == 2 and all(map(is_number, pair)) for pair in leading)
            even = max(Counter(len(fields) for fields in split if len(fields) > 1).values())
            names_ids = separator != SPACE and len(split[0]) > 1 and is_id_name(split[0][0])
            scores[separator] = (names_ids, numeric if 2 * numeric >= len(later) else 0, separator != SPACE, even)
    best = [separator for separator in scores if scores[separator] == max(scores.values())]
    if not best or best[0] == "\t" or any(scores[best[0]][:2]):
        return best[0] if best else ","
    # In "ann bob 0,5" the comma is a decimal mark, and in "Route 6,5" it is not.
    words = [word for row in rows[SPACE] for word in row.fields if "," in word[:-1]]
    if best == [","] and SPACE in scores and words and all(map(is_number, words)):
        best.append(SPACE)
    if len(best) > 1:
        cause = f"both {best[0]!r} and {best[1]!r} could be the separator; say which with {option(flag)}"
        raise DataError(cause, dialect.text.file, rows[best[0]][-1].line)
    return best[0]


def _guess_shape(rows: list[Row]) -> tuple[int, list[int]]:
    """The usual number of fields in a row, and the columns that hold mostly numbers."""
    later = [row.fields for row in rows[len(rows) // 2 :]]
    lengths, overall = Counter(map(len, later)), Counter(len(row.fields) for row in rows)
    width = max(lengths, key=lambda length: (lengths[length], overall[length], length), default=1)
    if width == 1 and rows and all(map(is_number, rows[0].fields)):
        width = len(rows[0].fields)
    numbers = Counter(c for fields in later for c, value in enumerate(fields[:_COLUMNS_TO_SAMPLE]) if is_number(value))
    return width, [column for column in sorted(numbers) if column < width and 2 * numbers[column] > len(later)]


@dataclass
class _Top:
    """The first rows of a table, among which the data starts."""

    dialect: Dialect
    rows: list[Row]
    width: int
    numeric: list[int]
    of_edges: bool

    def find(self, has_header: bool | None) -> tuple[int, list[str] | None]:
        """The number of title rows, and the columns' names if a header follows them."""
        for index, row in enumerate(self.rows):
            if row is self.rows[-1]:
                break
            if has_header is not False and self._is_above_row_names(index, has_header):
                return index, ["", *row.fields]
            if not self._is_title(index, has_header):
                break
        if not (self._is_header(index) if has_header is None else has_header):
            return index, None
        # An empty last name counts only if there are values below it.
        return index, row.fields + [""] * (len(row.fields) == self.width - 1 and self._ends_open(row))

    def commented_names(self, end: int) -> list[str] | None:
        """A header written as the last comment above line `end`, as SNAP and `numpy.savetxt` do."""
        dialect = self.dialect
        above = [text for _, text in itertools.takewhile(lambda pair: pair[0] < end, dialect.text.lines(dialect.start))]
        if not above or not dialect.is_marked(above[-1]) or '"' in above[-1]:
            return None
        names, _ = dialect.split([above[-1].strip().lstrip("".join(dialect.marks))])
        return names if len(names) == self.width and self._are_usual_names(names, self.rows) else None

    def is_usual_header(self, index: int) -> bool:
        return self._are_usual_names(self.rows[index].fields, self.rows[index + 1 :])

    def _are_usual_names(self, names: list[str], below: list[Row]) -> bool:
        """Names of known roles, or what a data frame writes: numbers, its rows' names, or a gap above its index."""
        (first, *rest), firsts = names, [row.fields[0] for row in below]
        if len(self.numeric) > 1 and len(set(names)) == len(names) and names_the_rows(rest, firsts):
            return True
        is_above_ids = first in ("", "name") or is_id_name(first)
        if is_above_ids and self.rows[-1].fields[0] and counts_rows(rest):
            # ",1" above a list of edges is an edge with a gap.
            return len(rest) > 1 or bool(first) or (rest == ["0"] and not self.of_edges)
        if any(map(is_number, names)):
            return False
        if not first and all(rest) and len(firsts) > 1 and counts_rows(firsts):
            return True
        named = Counter(role for role in (SOURCES, TARGETS, ENDS, IDS, LABELS) for n in names if is_named(role, n))
        if not self.of_edges and len(names) >= self.width and (named[IDS] or named[LABELS]):
            return True
        return bool(named[SOURCES] and named[TARGETS]) or named[ENDS] == 2

    def _is_title(self, index: int, has_header: bool | None) -> bool:
        """A lone cell, a row above the usual names, or words that do not fill the columns."""
        row, is_blank_separated = self.rows[index], self.dialect.separator == SPACE
        filled, is_sentence = list(filter(None, row.fields)), is_blank_separated and len(row.fields) > self.width
        if self.is_usual_header(index) and not is_sentence:
            return False
        if all(map(is_number, filled)):
            # word2vec and node2vec open with the numbers of rows and of features.
            return not self.of_edges and is_blank_separated and self.width > 2 and filled[1:] == [str(self.width - 1)]
        if len(filled) == 1 and self.width > 1:
            return True
        if has_header is not None or self._comes_back(index):
            return False
        below = range(index + 1, min(index + _MOST_TITLES, len(self.rows) - 1))
        if any(self.is_usual_header(later) and not self._is_built_like_data(later) for later in below):
            return True
        if not self._has_words_over_numbers(index):
            return is_sentence and not (self.numeric or self._is_built_like_data(index))
        lacks_last_name = self._ends_open(row) and not self._has_words_over_numbers(index + 1)
        return is_sentence or len(row.fields) + lacks_last_name < self.width

    def _is_header(self, index: int) -> bool:
        """The usual names, or words above numbers, are a header. Values like those below are data."""
        row, is_last = self.rows[index], index == len(self.rows) - 1
        has_words = self._has_words_over_numbers(index)
        if self.is_usual_header(index) and (has_words or not self._is_built_like_data(index)):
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
        raise self._doubt(row, "could be a header or data; say which with {yes} or {no}")

    def _is_above_row_names(self, index: int, has_header: bool | None) -> bool:
        """Whether this row names every column but a first one of row names, as R writes it."""
        row, *below = self.rows[index:]
        names, firsts = row.fields, [other.fields[0] for other in below]
        if len(names) != self.width - 1 or len(names) < 1 + self.of_edges or not all(names) or self._ends_open(row):
            return False
        if len(set(firsts)) < len(firsts) or (self.of_edges and not all(map(str.isdecimal, firsts))):
            return False
        if self.is_usual_header(index + 1) or self._has_words_over_numbers(index + 1):
            return False
        # R quotes names and words, and no other numbers than the row names.
        is_quoted = row.text.startswith('"') and row.text.endswith('"') and below[0].text.startswith('"')
        has_bare_number = any(f'"{value}"' not in below[0].text[1:] for value in filter(is_number, below[0].fields[1:]))
        if is_quoted and has_bare_number and (len(names) > 1 or not is_number(names[0])):
            return True
        if len(names) == 1 or any(map(is_number, names)) or self._comes_back(index) or not (self.numeric or is_quoted):
            return False
        if has_header or is_quoted or names == [f"V{n}" for n in range(1, self.width)]:
            return True
        is_counted = counts_rows(firsts)
        could_be_prose = self.dialect.separator == SPACE and not self.is_usual_header(index)
        if could_be_prose and (not is_counted if self.of_edges else names[0].istitle() and len(names[0]) > 1):
            return False
        if (is_counted and not could_be_prose) or not (self.of_edges or is_named(IDS, names[0])):
            return True
        advice = "if it is a header and each row starts with a row name, pass {yes}"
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

    def _doubt(self, row: Row, question: str) -> DataError:
        """`question` has {yes} and {no} for the option that settles the header."""
        flag = "header" if self.of_edges else "table_header"
        question = question.format(yes=option(flag, True), no=option(flag, False))
        title = f"; if it is a title, pass {option('skip_rows', row.line)}" if self.of_edges else ""
        return DataError(f"{quote(' '.join(row.fields))} {question}{title}", self.dialect.text.file, row.line)
