"""Every guess about a text table's layout: its separator, comments, titles and header. An option overrules each."""

import contextlib
import itertools
import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace

from .._dataset import DataError
from .._io.fields import CELL_ERROR, counts_rows, is_missing, is_number
from .._job import option, quote
from .delimited import IF_LISTS, LINES_TO_SAMPLE, MARKS, PROSE, SPACE, Delimited, Row
from .names import ENDS, IDS, LABELS, MOLECULES, SOURCES, TARGETS, TRIPLES, is_id_name, is_named, names_the_rows

_COLUMNS_TO_SAMPLE, _MOST_TITLES, _MANY_ROWS = 5_000, 20, 20
# Where blanks separate the fields, a mark that stands alone starts a remark. Elsewhere a remark follows only numbers.
_REMARK_BETWEEN_BLANKS = r"^([^\"\n]*?[^\"\s])[ \t]+(#|%|//)([ \t]|$)"
_REMARK_AFTER_NUMBERS = r"^([,;| \t]*[-+\d.]+ *[,;|\t][-+\d.,;|eE \t]*\d)[ {tab}]+({marks})"


def guess_layout(table: Delimited, is_node: Callable[[str], bool] | None, is_triples: bool) -> Delimited:
    """Complete the layout of an edge list or, given `is_node`, of a feature or label table."""
    prefix, file, job = "table_" if is_node else "", table.file, table.job
    table = _separated_by(table, table.separator or _guess_separator(table, f"{prefix}separator"))
    rows = _telling_rows(table)
    table.width, numeric = _guess_shape(rows)
    # In a last column of text, what looks like a remark could be part of the text, as in "7 # b" or "50 % more".
    is_bare_edge = not is_node and table.width == 2
    ends_in_numbers = is_bare_edge or any(is_number(row.fields[-1]) for row in rows if len(row.fields) == table.width)
    table = _separated_by(table, table.separator, "#|//|% " if is_bare_edge or table.width - 1 in numeric else "#|//")
    if job.peek("comments") is None and 0 not in numeric:
        # A line such as "#ai,red" is a row if it names a node. An edge's ids are checked once all are known.
        names_a_node = is_node if table.width > 1 else None
        table.is_row = lambda fields: any(map(names_a_node, fields)) if names_a_node else not PROSE.match(fields[0])
    if not (rows := list(table.first_rows())):
        raise DataError(f"holds no rows of data in its first {LINES_TO_SAMPLE:,} lines", file)

    if not is_node and not job.peek("columns") and _are_lists(rows):
        cause = (
            f"the rows have unlike lengths; {IF_LISTS}; if each is one edge, choose its ends with {option('columns')}"
        )
        raise DataError(cause, file, rows[0].line)
    top, has_header = _Top(table, rows, numeric, is_node), job.take(f"{prefix}header")
    if has_header is None and not numeric and (is_triples or (table.width == 1 and not is_node)):
        has_header = any(map(top.is_usual_header, range(len(rows[:3]))))
    titles, names = top.find(has_header)
    for row in rows[:titles]:
        job.note(f"line {row.line} of {file.name} was skipped as a title: {quote(' '.join(row.fields))}")
    first = rows[titles]
    table.names = names or top.commented_names(first.line)
    if names:
        table.start, table.width = first.line + first.text.count("\n") + 1, len(names)
        # Below the header 0,1, a row like it is an edge and no repeat.
        table.header = None if 0 in numeric and all(map(is_number, names)) else first
    elif titles or table.names or 0 in numeric:  # Otherwise the top is read again, so that its comments are counted.
        table.start = first.line
    if table.names and not ends_in_numbers and table.separator != SPACE:
        table.remark = None
    table.sample = [row.fields for row in table.first_rows()]
    if not table.sample:
        raise DataError("holds a header but no rows of data", file, first.line)
    return table


def _separated_by(table: Delimited, separator: str, marks: str = "") -> Delimited:
    """`marks` is a pattern for what starts a remark after numbers."""
    remark = None
    if table.marks == MARKS and separator == SPACE:
        remark = _REMARK_BETWEEN_BLANKS
    elif table.marks == MARKS and marks:
        remark = _REMARK_AFTER_NUMBERS.format(tab="" if separator == "\t" else "\t", marks=marks)
    return replace(table, separator=separator, remark=remark)


def _telling_rows(table: Delimited) -> list[Row]:
    """The first rows, as far as a broken quote. Those that start like a comment count only if few others do."""
    rows: list[Row] = []
    lenient = replace(table, is_row=lambda fields: len(fields) > 1 and not PROSE.match(fields[0]))
    with contextlib.suppress(DataError):
        rows.extend(lenient.first_rows())
    unmarked = [row for row in rows if not table.is_marked(row.text)]
    return unmarked if len(unmarked) > 1 or any(is_number(row.fields[0]) for row in unmarked) else rows


def _guess_separator(table: Delimited, flag: str) -> str:
    """The one that sets off a column named for ids, or else gives leading numbers, or else the most even rows."""
    scores, rows = {}, {}
    for separator in "\t;|," + SPACE:
        rows[separator] = _telling_rows(_separated_by(table, separator, "#|//"))
        split = [row.fields for row in rows[separator]]
        # Titles come first, so the later half shows what a row looks like.
        later = split[len(split) // 2 :]
        opens_with_numbers = bool(split) and len(split[0]) > 1 and all(map(is_number, split[0]))
        if opens_with_numbers or 2 * sum(len(fields) > 1 for fields in later) >= max(len(later), 1):
            leading = (list(filter(None, fields))[:2] for fields in split)
            numeric = sum(len(pair) == 2 and all(map(is_number, pair)) for pair in leading)
            even = max(Counter(len(fields) for fields in split if len(fields) > 1).values())
            names_ids = separator != SPACE and len(split[0]) > 1 and is_id_name(split[0][0])
            numeric = numeric if 2 * numeric >= len(later) else 0
            scores[separator] = (names_ids, numeric, len(split) > 1, separator != SPACE, even)
    best = [separator for separator in scores if scores[separator] == max(scores.values())]
    if not best or best[0] == "\t" or any(scores[best[0]][:2]):
        return best[0] if best else ","
    # In "ann bob 0,5" the comma is a decimal mark, and in "Route 6,5" it is not.
    words = [word for row in rows[SPACE] for word in row.fields if "," in word[:-1]]
    if best == [","] and SPACE in scores and words and all(map(is_number, words)):
        best.append(SPACE)
    if len(best) > 1:
        cause = f"both {best[0]!r} and {best[1]!r} could be the separator; say which with {option(flag)}"
        raise DataError(cause, table.file, rows[best[0]][-1].line)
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


def _are_lists(rows: list[Row]) -> bool:
    """Whether rows of three or more lengths hold the same kind of id from their second field to their last."""
    top, *below = (row.fields for row in rows)
    seconds = {value for fields in below for value in fields[1:2]}
    later = {value for fields in below for value in fields[2:]}
    is_header = len(top) >= max(map(len, below), default=0) and (seconds | later).isdisjoint(top)
    if len({len(fields) for fields in below if len(fields) > 1}) < 3 or (is_header and not is_number(top[0])):
        return False
    return all(map(str.isdecimal, seconds | later)) or not all(map(is_number, seconds & later))


@dataclass
class _Top:
    """The first rows of a table, among which the data starts. Only a feature or label table has `is_node`."""

    table: Delimited
    rows: list[Row]
    numeric: list[int]
    is_node: Callable[[str], bool] | None

    def find(self, has_header: bool | None) -> tuple[int, list[str] | None]:
        """The number of title rows, and the columns' names if a header follows them."""
        table = self.table
        for index, row in enumerate(self.rows):
            if row is self.rows[-1]:
                break
            if has_header is not False and self._is_above_row_names(index, has_header):
                cause = "is one name short, so each row's first field was taken as its name"
                table.job.note(f"the header of {table.file.name} {cause}")
                return index, ["", *row.fields]
            if not self._is_title(index, has_header):
                break
        if not (self._is_header(index) if has_header is None else has_header):
            return index, None
        return index, row.fields + [""] * self._lacks_last_name(row)

    def commented_names(self, end: int) -> list[str] | None:
        """A header written as the last comment above line `end`, as SNAP and `numpy.savetxt` do."""
        table = self.table
        above = [text for _, text in itertools.takewhile(lambda pair: pair[0] < end, table.text.lines(table.start))]
        if not above or not table.is_marked(above[-1]) or '"' in above[-1]:
            return None
        names, _ = table.split([above[-1].strip().lstrip("".join(table.marks)).rstrip(table.separator)])
        return names if len(names) == table.width and self._are_usual_names(names, self.rows) else None

    def is_usual_header(self, index: int) -> bool:
        return self._are_usual_names(self.rows[index].fields, self.rows[index + 1 :])

    def _are_usual_names(self, names: list[str], below: list[Row]) -> bool:
        """Names of known roles, or what a data frame writes: numbers, its rows' names, or a gap above its index."""
        (first, *rest), firsts = names, [row.fields[0] for row in below]
        if len(self.numeric) > 1 and len(set(names)) == len(names) and names_the_rows(rest, firsts):
            return True
        if numbers := list(filter(is_number, names)):
            # A header such as "id,0,1" or ",0,1" numbers its columns. But ",1" is an edge whose source is missing.
            if not counts_rows(numbers) or not self.rows[-1].fields[0] or (self.is_node and self.is_node(first)):
                return False
            if not first:
                return len(numbers) > 1 or bool(self.is_node and numbers == ["0"])
            is_stranger = self.is_node and len(numbers) > 2 and not is_number(first)
            return first == "name" or is_id_name(first) or bool(is_stranger)
        if not first and all(rest) and counts_rows(firsts):
            return True
        if any(all(any(is_named(role, name) for name in names) for role in triple) for triple in TRIPLES):
            return True
        if not self.is_node and names is self.rows[0].fields and any(is_named(MOLECULES, name) for name in names):
            return True
        named = Counter(role for role in (SOURCES, TARGETS, ENDS, IDS, LABELS) for n in names if is_named(role, n))
        if self.is_node and len(names) >= self.table.width and (named[IDS] or named[LABELS]):
            return True
        return bool(named[SOURCES] and named[TARGETS]) or named[ENDS] == 2

    def _is_title(self, index: int, has_header: bool | None) -> bool:
        """A lone cell, a row above the usual names, or words that do not fill the columns."""
        row, width = self.rows[index], self.table.width
        filled = list(filter(None, row.fields))
        if all(map(is_number, filled)):
            # word2vec and node2vec open with the numbers of rows and of features.
            return bool(self.is_node) and self.table.separator == SPACE and width > 2 and filled[1:] == [str(width - 1)]
        later = self.rows[len(self.rows) // 2 :]
        is_sentence = self.table.separator == SPACE and all(len(row.fields) > len(other.fields) for other in later)
        is_short = len(row.fields) < width
        if self._groups_the_columns(index):
            return True
        if self.is_usual_header(index) and not is_sentence:
            return False
        if len(filled) == 1 < width or (is_short and self.is_usual_header(index + 1)):
            return True
        if has_header is not None or self._comes_back(index):
            return False
        below = [n for n in range(index + 1, len(self.rows) - 1)[:_MOST_TITLES] if self.rows[n].fields != row.fields]
        if any(self.is_usual_header(n) and not self._is_built_like_data(n) for n in below):
            return True
        if self._has_words_over_numbers(index + 1):
            return is_sentence or is_short
        if self._has_words_over_numbers(index) and not self._lacks_last_name(row):
            return is_sentence or is_short
        return is_sentence and not (self.numeric or self._is_built_like_data(index))

    def _groups_the_columns(self, index: int) -> bool:
        """Whether this row, with gaps, heads groups of the columns that the next row names, as NodeXL's first does."""
        row, following = self.rows[index].fields, self.rows[index + 1].fields
        if all(row) or not all(following) or any(map(is_number, following)) or self._comes_back(index + 1):
            return False
        is_header = self.is_usual_header(index + 1) or self._has_words_over_numbers(index + 1)
        return (
            is_header and not self._is_built_like_data(index + 1) and not (self.is_node and self.is_node(following[0]))
        )

    def _is_header(self, index: int) -> bool:
        """The usual names, or words above numbers, are a header. Values like those below are data."""
        row, is_last = self.rows[index], index == len(self.rows) - 1
        if self._has_words_over_numbers(index) and not is_last:
            is_above_names = self._has_words_over_numbers(index + 1) and not self._opens_with_number(index + 1)
            is_doubtful = self._opens_with_number(index) or self._comes_back(index) or is_above_names
            if self.is_usual_header(index) or not is_doubtful:
                return True
        elif self._is_built_like_data(index):
            return False
        elif self.is_usual_header(index):
            if not self._comes_back(index):
                return True
        elif is_last or self._holds_values(index) or self._comes_back(index, anywhere=True):
            return False
        elif self._has_words_over_numbered_ids(index):
            self.table.job.note(f"line {row.line} of {self.table.file.name} was taken as its header")
            return True
        raise self._doubt(row, "could be a header or data; say which with {yes} or {no}")

    def _is_above_row_names(self, index: int, has_header: bool | None) -> bool:
        """Whether this row names every column but a first one of row names, as R writes it."""
        row, *below = self.rows[index:]
        names, firsts, width = row.fields, [other.fields[0] for other in below], self.table.width
        if len(names) != width - 1 or not all(names) or self._lacks_last_name(row) or len(set(firsts)) < len(firsts):
            return False
        if not self.is_node and (len(names) < 2 or not all(map(str.isdecimal, firsts))):
            return False
        if self.is_usual_header(index + 1) or self._has_words_over_numbers(index + 1):
            return False
        # R quotes the header and the row names, even numeric ones, but no number among the values.
        is_quoted = row.text.startswith('"') and row.text.rstrip(",;| \t").endswith('"') and below[0].text[0] == '"'
        has_bare_number = any(f'"{value}"' not in below[0].text[1:] for value in filter(is_number, below[0].fields[1:]))
        if is_quoted and has_bare_number and (len(names) > 1 or not is_number(names[0])):
            return True
        is_counted, is_usual = counts_rows(firsts), self.is_usual_header(index)
        opens_with_ids = self.is_node and len(names) > 1 and is_named(IDS, names[0]) and not names[0].istitle()
        if is_counted and (is_usual or opens_with_ids):
            return True
        if len(names) == 1 or any(map(is_number, names)) or self._comes_back(index) or not (self.numeric or is_quoted):
            return False
        if has_header or is_quoted or names == [f"V{n}" for n in range(1, width)]:
            return True
        could_be_prose = self.table.separator == SPACE and not is_usual
        if could_be_prose and (names[0].istitle() and len(names[0]) > 1 if self.is_node else not is_counted):
            return False
        if (is_counted and not could_be_prose) or (self.is_node and not is_named(IDS, names[0])):
            return True
        advice = "if it is a header and each row starts with a row name, pass {yes}"
        raise self._doubt(row, f"has one field fewer than the rows below; {advice}")

    def _lacks_last_name(self, row: Row) -> bool:
        """Whether the row, unlike the data, ends in a separator, above a last column that has values."""
        is_open = [other.text.rstrip(" ").endswith(self.table.separator) for other in (row, self.rows[-1])]
        return len(row.fields) == self.table.width - 1 and is_open == [True, False]

    def _has_words_over_numbers(self, index: int) -> bool:
        fields = self.rows[index].fields
        values = (fields[column] for column in self.numeric if column < len(fields))
        return not all(is_number(value) or is_missing(value) or CELL_ERROR.fullmatch(value) for value in values)

    def _holds_values(self, index: int) -> bool:
        """Whether the row has a number above a number, as a title's year is not, or a node with gaps for numbers."""
        fields, *below = (row.fields for row in self.rows[index:])
        has_number = any(is_number(ours) and is_number(theirs) for row in below for ours, theirs in zip(fields, row))
        return has_number or bool(self.numeric and self.is_node and self.is_node(fields[0]))

    def _opens_with_number(self, index: int) -> bool:
        """Whether the row has a number in one of the first two columns of numbers."""
        return any(is_number(value) for c, value in enumerate(self.rows[index].fields) if c in self.numeric[:2])

    def _has_words_over_numbered_ids(self, index: int) -> bool:
        """Whether this row's first two fields have no digit, and many rows follow in which both have, as `user_17`."""
        names, *below = (row.fields[:2] for row in self.rows[index:])
        has_digit = re.compile(r"\d").search
        is_numbered = len(below) >= _MANY_ROWS and all(has_digit(value) for ids in below for value in ids)
        return is_numbered and not any(map(has_digit, names))

    def _comes_back(self, index: int, anywhere: bool = False) -> bool:
        """Whether a word of this row is a value further down, which a title's or a header's would not be."""
        line, fields, _ = self.rows[index]
        words = {value for value in fields if value and not is_number(value)}
        blocks = (part for part in self.table.text.blocks(line) if any(word in part[1] for word in words))
        rows = (row for first, block in blocks for row in self.table.rows_of(block, first))
        below = rows if anywhere else self.rows[index:]
        return any(row.fields != fields and not words.isdisjoint(row.fields) for row in below)

    def _is_built_like_data(self, index: int) -> bool:
        """Whether the first field is built like those below it: n17 like n4, or one hash like another."""
        first = self.rows[index].fields[0]
        below = [row.fields[0] for row in self.rows[index:] if row.fields != self.rows[index].fields]
        shapes = {re.sub(r"\d+", "0", value) for value in below}
        is_alike = re.sub(r"\d+", "0", first) in shapes or (len(first) >= 8 and {*map(len, below)} == {len(first)})
        return is_alike and any(map(str.isdigit, first))

    def _doubt(self, row: Row, question: str) -> DataError:
        """`question` has {yes} and {no} for the option that settles the header."""
        flag = "table_header" if self.is_node else "header"
        question = question.format(yes=option(flag, True), no=option(flag, False))
        title = f"; if it is a title, pass {option(flag.replace('header', 'skip_rows'), row.line)}"
        lists = f"; {IF_LISTS}" * (not self.is_node and len({len(other.fields) for other in self.rows[1:]}) > 1)
        return DataError(f"{quote(' '.join(row.fields))} {question}{title}{lists}", self.table.file, row.line)
