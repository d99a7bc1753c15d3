"""A delimited text table, read by columns: an edge list, a feature table or a label table."""

from __future__ import annotations

import array
import itertools
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ._dataset import DataError
from ._dialect import SPACE, Dialect, Row
from ._fields import is_named, marks, to_float, to_integer
from ._files import File
from ._header import Heading
from ._job import Job, option, quote
from ._numbers import parse_block
from ._text import Text


class Keys(NamedTuple):
    """A column of ids or labels: integers as they stand if `words` is None, else positions in `words`."""

    values: np.ndarray
    words: list[str] | None

    def as_words(self) -> tuple[list[str], np.ndarray]:
        """The distinct values as text, and each row's position among them."""
        if self.words is not None:
            return self.words, self.values
        distinct, codes = np.unique(self.values, return_inverse=True)
        return [str(value) for value in distinct.tolist()], codes


class Table:
    """A table whose separator, title and header have been found. Columns count from 0."""

    def __init__(self, file: File, job: Job, of_edges: bool = False) -> None:
        self.file, self.job, self._of_edges = file, job, of_edges
        flag = "header" if of_edges else "table_header"
        start = 1 + ((job.take("skip_rows") or 0) if of_edges else 0)
        self.dialect = Dialect(Text(file, job), job, start, job.take("separator" if of_edges else "table_separator"))
        heading = Heading(self.dialect, job.take(flag), flag)
        self.names, self.sample = heading.names, heading.sample
        self.width = heading.width if self.names is None else len(self.names)
        self._start = self.sample[0][0]
        self._header = self.names and self.names[heading.has_row_names :]
        # Whether columns were named by the user, who then vouches for the rest of each row.
        self.trust_ragged_rows = False
        # The end of a message about a field that does not fit: how to choose other columns.
        self.hint = ""
        for line, fields in heading.titles:
            job.note(f"line {line} of {file.name} was skipped as a title: {quote(' '.join(fields).strip())}")
        if heading.has_row_names:
            job.note(f"the header of {file.name} is one name short, so each row's first field was taken as its name")

    def filled(self) -> list[int]:
        """The columns that are not merely a margin."""
        rows = [self.names or [], *(fields for _, fields in self.sample)]
        return [c for c in range(self.width) if any(c < len(fields) and fields[c] for fields in rows)]

    def sampled(self, column: int) -> list[str]:
        """A column's fields in the first rows."""
        return [fields[column] if column < len(fields) else "" for _, fields in self.sample]

    def named(self, pattern: re.Pattern[str]) -> list[int]:
        return [column for column, name in enumerate(self.names or []) if is_named(pattern, name)]

    def title(self, column: int) -> str:
        name = self.names[column] if self.names and column < len(self.names) else ""
        return quote(name) if name else str(column + 1)

    def titles(self, columns: Sequence[int]) -> str:
        return ", ".join([*map(self.title, columns[:8]), *["..."][: len(columns) > 8]])

    def find(self, wanted: str | int, argument: str) -> int:
        """The column with this name, or with this number counted from 1."""
        text = str(wanted).strip()
        found = [c for c, name in enumerate(self.names or []) if name.lower() == text.lower()]
        if len(found) == 1 and isinstance(wanted, str):
            return found[0]
        if text.isdecimal() and 1 <= int(text) <= self.width:
            return int(text) - 1
        raise DataError(
            f"{option(argument)} asks for column {wanted!r}; expected a number from 1 to {self.width}"
            + (f" or the name of one of {self.titles(range(self.width))}" if self.names else ""),
            self.file,
        )

    def rows(self) -> Iterator[Row]:
        """The rows of data. Files that were joined repeat their header, which is passed over."""
        return (row for row in self.dialect.rows(self._start) if row[1] != self._header)

    def error(self, cause: str, row: int) -> DataError:
        """An error at the line of a row of data."""
        return DataError(cause, self.file, next(itertools.islice(self.rows(), int(row), None))[0])

    def read(self, keys: Sequence[int], numbers: Sequence[int] = ()) -> tuple[list[Keys], np.ndarray]:
        """Columns of ids or labels, and a float32 matrix of the columns of numbers."""
        return self._read_clean(keys, numbers) or self._read_by_row(keys, numbers)

    def _read_clean(self, keys: Sequence[int], numbers: Sequence[int]) -> tuple[list[Keys], np.ndarray] | None:
        """The quick way, for even rows with integer keys. It gives up on anything that needs judgement."""
        separator, markers = self.dialect.separator, self.dialect.markers
        if len(separator) > 1 or self.job.peek("ids") == "text" or (numbers and self.job.take("decimal") == ","):
            return None
        kinds = {**dict.fromkeys(numbers, "f4"), **dict.fromkeys(keys, "i8")}
        dtype = np.dtype([(str(column), kinds.get(column, "U1")) for column in range(self.width)])
        columns: list[list[np.ndarray]] = [[] for _ in keys]
        matrices, size = [], 0
        for _, block in self.dialect.text.blocks(self._start):
            if any(marker in block for marker in markers):
                block = "\n".join(line for line in block.split("\n") if not self.dialect.is_comment(line))
            if not block.strip():
                continue
            if '"' in block or _has_padded_number(block):
                return None
            part = parse_block(block, dtype, None if separator == SPACE else separator, 1)
            if part is None:
                return None
            matrix = np.empty((len(part), len(numbers)), np.float32)
            for place, column in enumerate(numbers):
                matrix[:, place] = part[str(column)]
            if not np.isfinite(matrix).all():
                return None
            matrices.append(matrix)
            for pieces, column in zip(columns, keys):
                values = part[str(column)]
                pieces.append(values.astype(np.int32 if values.min() > -(2**31) and values.max() < 2**31 else np.int64))
            size += matrix.nbytes + sum(pieces[-1].nbytes for pieces in columns)
            self.job.check_size(size, "the table", self.file)
        return [Keys(np.concatenate(columns.pop(0)), None) for _ in keys], np.concatenate(matrices)

    def _read_by_row(self, keys: Sequence[int], numbers: Sequence[int]) -> tuple[list[Keys], np.ndarray]:
        mark = self.decimal_mark(numbers) if numbers else "."
        places: list[dict[str, int]] = [{} for _ in keys]
        codes = [array.array("i") for _ in keys]
        values, count = array.array("f"), 0
        known: dict[str, float | None] = {}
        used = {*keys, *numbers}
        for line, fields in self.rows():
            if len(fields) != self.width:
                self._check_ragged(line, fields, used)
                fields = fields + [""] * (self.width - len(fields))
            for column, place, column_codes in zip(keys, places, codes):
                column_codes.append(place.setdefault(fields[column], len(place)))
            for column in numbers:
                field = fields[column]
                value = known.get(field)
                if value is None:
                    value = to_float(field, mark, np.float32)
                    if value is None:
                        found = quote(field) if field else "nothing"
                        cause = f"expected a finite number in column {self.title(column)}, found {found}"
                        raise DataError(cause + self.hint, self.file, line)
                    if len(known) < 1000:  # Features are mostly a few values, such as 0 and 1, over and over.
                        known[field] = value
                values.append(value)
            count += 1
            self.job.check_size(4 * count * len(used), "the table", self.file)
        found_keys = [Keys(np.array(c, np.int32), list(place)) for c, place in zip(codes, places)]
        return found_keys, np.frombuffer(values, np.float32).reshape(count, len(numbers))

    def _check_ragged(self, line: int, fields: list[str], used: set[int]) -> None:
        """Refuse a row whose length casts doubt on the columns in use."""
        if self._of_edges and len(fields) <= max(used):
            raise DataError(
                f"expected {max(used) + 1} fields, found {len(fields)}: "
                + quote(self.dialect.separator.join(fields))
                + (f"; if it is not an edge, pass {option('skip_rows', line)}" if line == self._start else ""),
                self.file,
                line,
            )
        extra = fields[self.width :]
        if not extra or self.trust_ragged_rows:
            return
        # Words or fractions after a plain row are remarks. Whole numbers could be nodes, and under a header
        # or among features any extra field could have pushed the others along.
        plain = self.names is None and len(used) == 2 and all(to_integer(fields[c]) is not None for c in used)
        if plain and to_integer(extra[0]) is None:
            return
        raise DataError(
            f"expected {self.width} fields, found {len(fields)}: {quote(self.dialect.separator.join(fields))}"
            + self.hint,
            self.file,
            line,
        )

    def decimal_mark(self, columns: Sequence[int]) -> str:
        """The decimal mark of these columns: a point, unless their commas show otherwise."""
        given = self.job.take("decimal")
        if given is not None:
            return given
        doubt, has_point = None, False
        for line, fields in self.rows():
            for field in (fields[column] for column in columns if column < len(fields)):
                if "," in field or (not has_point and "." in field):
                    possible = marks(field)
                    if possible == [","]:
                        return "." if has_point else ","
                    has_point = has_point or possible == ["."]
                    if len(possible) == 2 and "," in field:
                        doubt = doubt or (line, field)
        if doubt and not has_point:
            raise DataError(
                f"the comma in {quote(doubt[1])} could mark decimals or thousands; give the decimal mark "
                f"with {option('decimal', ',')} or {option('decimal', '.')}",
                self.file,
                doubt[0],
            )
        return "."


def _has_padded_number(block: str) -> bool:
    """Whether a field starts like 007, whose zeros may be part of an id."""
    text = np.frombuffer(f"\n{block}".encode(), np.uint8)
    before, first, second = text[:-2], text[1:-1], text[2:]
    opens = (before <= ord(" ")) | (before == ord(",")) | (before == ord(";")) | (before == ord("|"))
    return bool((opens & (first == ord("0")) & (second >= ord("0")) & (second <= ord("9"))).any())
