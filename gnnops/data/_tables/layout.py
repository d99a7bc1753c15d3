"""Guess a text table's layout from its first rows, as far as the options leave it open."""

from __future__ import annotations

import contextlib
import dataclasses
import itertools
import re
from collections import Counter
from collections.abc import Callable, Iterator

from .._dataset import DataError
from .._io.fields import is_number
from .._io.files import File
from .._io.text import Text
from .._job import Job, option, quote
from .delimited import Layout
from .dialect import MARKS, REMARK_AFTER_NUMBERS, REMARK_BETWEEN_BLANKS, SPACE, Dialect, Row, is_prose
from .header import Top
from .table import SAMPLE

_SPELLED = {"tab": "\t", "\\t": "\t", "space": SPACE, "comma": ",", "semicolon": ";"}
_LINES_TO_SAMPLE, _COLUMNS_TO_SAMPLE = 100_000, 5_000


def guess_layout(
    file: File, job: Job, is_node: Callable[[str], bool] | None = None, is_triples: bool = False
) -> Layout:
    """Of an edge list or, given `is_node`, which tells whether a field names a node, of a feature or label table."""
    prefix = "table_" if is_node else ""
    start = 1 if is_node else 1 + (job.take("skip_rows") or 0)
    comments, separator = job.take("comments"), job.take(f"{prefix}separator")
    marks = MARKS if comments is None else () if comments == "none" else (comments,)
    dialect = Dialect(Text(file, job), ",", marks)
    line, text = next(dialect.text.lines(start), (start, ""))
    if declared := re.match(r'"?sep=(.)', text):
        separator, start = separator or declared[1], line + 1
    elif is_triples and text.strip().isdecimal():  # OpenKE opens with the number of rows.
        start = line + 1
    if file.contents is None:
        separator = _SPELLED.get(separator, separator) or _guess_separator(dialect, start, f"{prefix}separator")
        dialect = _with_separator(dialect, separator)

    dialect.width, numeric = _guess_shape(_telling_rows(dialect, start))
    if comments is None and 0 not in numeric:
        # A line such as "#ai,red" is a row if it names a node. An edge's ids are checked once all are known.
        names_a_node = is_node if dialect.width > 1 else None
        dialect.is_row = (lambda fields: any(map(names_a_node, fields))) if names_a_node else _starts_with_an_id
    top = Top(dialect, _sample(dialect, start), dialect.width, numeric, f"{prefix}header")
    wanted = job.take(top.flag)
    if wanted is None and is_triples and not numeric:
        wanted = any(top.has_usual_names(row.fields) for row in top.rows[:3])
    titles, names = top.find(wanted)
    for row in top.rows[:titles]:
        job.note(f"line {row.line} of {file.name} was skipped as a title: {quote(' '.join(row.fields))}")

    first = top.rows[titles]
    header = first if names else None
    if names is None:
        names = _commented_names(top, start, first.line)
        # Comments that could be rows are passed again, to be counted.
        start = first.line if titles or names or 0 in numeric else start
    else:
        dialect.width, start = len(names), first.line + first.text.count("\n") + 1
        if names[1:] == first.fields:
            job.note(f"the header of {file.name} is one name short, so each row's first field was taken as its name")
    # In a column of text, what looks like a remark could be part of the text.
    ends_in_numbers = any(is_number(row.fields[-1]) for row in top.rows[1:] if len(row.fields) == dialect.width)
    if marks == MARKS and dialect.separator != SPACE and (names is None or ends_in_numbers):
        dialect.remark = REMARK_AFTER_NUMBERS
    sample = [row.fields for row in _first_rows(dialect, start) if not header or row.fields != header.fields]
    if not sample:
        raise DataError("holds a header but no rows of data", file, first.line)
    return Layout(dialect, dialect.width, names, header, start, sample)


def _starts_with_an_id(fields: list[str]) -> bool:
    return not is_prose(fields[0])


def _first_rows(dialect: Dialect, start: int) -> Iterator[Row]:
    return itertools.islice(dialect.rows(start, start + _LINES_TO_SAMPLE), SAMPLE)


def _sample(dialect: Dialect, start: int) -> list[Row]:
    rows = list(_first_rows(dialect, start))
    if not rows:
        raise DataError(f"holds no rows of data in its first {_LINES_TO_SAMPLE:,} lines", dialect.text.file)
    return rows


def _commented_names(top: Top, start: int, end: int) -> list[str] | None:
    """A header written as the last comment above the data, as SNAP and `numpy.savetxt` do."""
    dialect = top.dialect
    above = [text for _, text in itertools.takewhile(lambda pair: pair[0] < end, dialect.text.lines(start))]
    if not above or not dialect.is_marked(above[-1]) or '"' in above[-1]:
        return None
    names, _ = dialect.split([above[-1].strip().lstrip("".join(dialect.marks))])
    return names if len(names) == top.width and top.has_usual_names(names) else None


def _with_separator(dialect: Dialect, separator: str) -> Dialect:
    remark = REMARK_BETWEEN_BLANKS if separator == SPACE and dialect.marks == MARKS else None
    return dataclasses.replace(dialect, separator=separator, remark=remark)


def _telling_rows(dialect: Dialect, start: int) -> list[Row]:
    """The rows that show the layout, up to a broken quote. Ids such as #ai count only if there is little else."""
    rows: list[Row] = []
    lenient = dataclasses.replace(dialect, is_row=lambda fields: len(fields) > 1 and _starts_with_an_id(fields))
    with contextlib.suppress(DataError):
        rows.extend(_first_rows(lenient, start))
    unmarked = [row for row in rows if not dialect.is_marked(row.text)]
    return unmarked if len(unmarked) > 1 or any(is_number(row.fields[0]) for row in unmarked) else rows


def _guess_separator(dialect: Dialect, start: int, flag: str) -> str:
    """The separator that gives leading numbers, or failing that the most even rows."""
    scores, rows = {}, {}
    for separator in "\t;|," + SPACE:
        rows[separator] = _telling_rows(_with_separator(dialect, separator), start)
        split = [row.fields for row in rows[separator]]
        # Titles come first, so the later half shows what a row looks like.
        later = split[len(split) // 2 :]
        opens_with_numbers = bool(split) and len(split[0]) > 1 and all(map(is_number, split[0]))
        if opens_with_numbers or 2 * sum(len(fields) > 1 for fields in later) >= max(len(later), 1):
            leading = (list(filter(None, fields))[:2] for fields in split)
            numeric = sum(len(pair) == 2 and all(map(is_number, pair)) for pair in leading)
            even = max(Counter(len(fields) for fields in split if len(fields) > 1).values())
            scores[separator] = (numeric if 2 * numeric >= len(later) else 0, separator != SPACE, even)
    best = [separator for separator in scores if scores[separator] == max(scores.values())]
    if not best or best[0] == "\t" or scores[best[0]][0]:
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
    numbers = Counter(
        column for fields in later for column, value in enumerate(fields[:_COLUMNS_TO_SAMPLE]) if is_number(value)
    )
    return width, [column for column in sorted(numbers) if column < width and 2 * numbers[column] > len(later)]
