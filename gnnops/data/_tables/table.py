"""A table of any format, read by columns: as ids or words, or as numbers."""

from __future__ import annotations

import abc
import contextlib
import re
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from .._dataset import DataError
from .._io.fields import MISSING, is_missing, marks, to_float
from .._io.files import File
from .._io.numbers import narrow_floats, refuse_merged
from .._job import Job, option, quote
from .names import is_named

_GAPS = sorted({spelling for word in MISSING for spelling in (word, word.upper(), word.title())} | {"NaN"})


class Keys(NamedTuple):
    """A column as its distinct values, which are integers or text, and each row's position among them."""

    values: pa.Array
    codes: np.ndarray

    @classmethod
    def of(cls, pieces: Sequence[pa.Array]) -> Keys:
        kinds = {piece.type for piece in pieces}
        kind = pa.string() if pa.string() in kinds else pa.int64() if len(kinds) > 1 else pieces[0].type
        column = pa.chunked_array([piece.cast(kind) for piece in pieces])
        if kind != pa.string() and len(column) and pc.min(column).as_py() >= 0 and pc.max(column).as_py() < len(column):
            # Small integers can index a table directly, which is faster than hashing them.
            values = column.to_numpy()
            is_present = np.zeros(values.max() + 1, bool)
            is_present[values] = True
            return cls(pa.array(np.flatnonzero(is_present)), (np.cumsum(is_present, dtype=np.int32) - 1)[values])
        chunks = column.dictionary_encode().chunks
        if not chunks:
            return cls(pa.array([], kind), np.empty(0, np.int32))
        return cls(chunks[-1].dictionary, np.concatenate([chunk.indices.to_numpy() for chunk in chunks]))

    @property
    def words(self) -> list[str]:
        return self.values.cast(pa.string()).to_pylist()


class Table(abc.ABC):
    """Columns count from 0.

    Attributes:
        names: the header's fields, or None.
        sample: the first rows as text, without the empty fields at their ends.
        declared_rows: their number, if the first line gives it, as OpenKE's does.
        times: the columns whose type is a date or a time stamp.
        least_fields: a shorter row is refused rather than filled with gaps.
        hint: advice that is added to a message about a field that does not fit.
    """

    file: File
    job: Job
    names: list[str] | None = None
    width: int
    sample: list[list[str]]
    declared_rows: int | None = None
    times: Sequence[int] = ()
    least_fields = 0
    hint = ""
    _decimal_mark: str | None = None

    @abc.abstractmethod
    def pieces(self, columns: Sequence[int]) -> Iterator[list[pa.Array]]:
        """These columns, for one run of rows after another."""

    @abc.abstractmethod
    def error(self, cause: str, row: int = 0) -> DataError:
        """An error at a row of data."""

    def filled(self) -> list[int]:
        """The columns that hold a name or a value in the first rows."""
        rows = [self.names or [], *self.sample]
        return [c for c in range(self.width) if any(c < len(fields) and fields[c] for fields in rows)]

    def sampled(self, column: int) -> list[str]:
        return [fields[column] if column < len(fields) else "" for fields in self.sample]

    def name(self, column: int) -> str:
        return self.names[column] if self.names else ""

    def named(self, pattern: re.Pattern[str]) -> list[int]:
        return [column for column, name in enumerate(self.names or []) if is_named(pattern, name)]

    def titles(self, *columns: int) -> str:
        """How a message names these columns."""
        shown = [quote(self.name(column)) if self.name(column) else str(column + 1) for column in columns[:8]]
        return ", ".join(shown) + ", ..." * (len(columns) > 8)

    def called(self, name: object) -> list[int]:
        """The columns with this name in any case or, if there are none, with other blanks and underscores."""
        text = str(name).strip().lower()
        found = [c for c, own in enumerate(self.names or []) if text in (own.lower(), own.lower().split(":")[0])]
        letters = re.sub(r"[\s_]", "", text)
        return found or [c for c, own in enumerate(self.names or []) if re.sub(r"[\s_]", "", own.lower()) == letters]

    def find(self, wanted: str | int, argument: str) -> int:
        """The column with this name, or with this number counted from 1."""
        if len(found := self.called(wanted)) == 1 and isinstance(wanted, str):
            return found[0]
        if str(wanted).strip().isdecimal() and 1 <= int(wanted) <= self.width:
            return int(wanted) - 1
        names = f" or the name of one of {self.titles(*range(self.width))}" if self.names else ""
        cause = f"{option(argument)} asks for column {wanted!r}; expected a number from 1 to {self.width}{names}"
        raise DataError(cause, self.file)

    def chosen(self, argument: str, otherwise: Sequence[int] = ()) -> list[int]:
        """The columns that an option gives, as a list, as one column or as "none"; or else the `otherwise` ones."""
        wanted = self.job.take(argument)
        if wanted is None:
            return list(otherwise)
        listed = wanted if isinstance(wanted, list | tuple) else [] if wanted == "none" else [wanted]
        if (unmatched := self.job.unmatched.get(argument)) is not None:
            listed = [name for name in listed if self.called(name) or str(name).isdecimal()]
            unmatched.difference_update(listed)
        return [self.find(column, argument) for column in listed]

    def refuse(self, keys: Keys, bad: np.ndarray | list[bool], cause: str) -> None:
        """Raise at the first row whose value is `bad`, if there is one. The cause has {} for the value."""
        if np.any(bad):
            row = int(np.asarray(bad)[keys.codes].argmax())
            value = str(keys.values[keys.codes[row]].as_py())
            raise self.error(cause.replace("{}", quote(value) if value else "nothing"), row)

    def keys(self, *columns: int) -> list[Keys]:
        """Columns of ids or words."""
        pieces: list[list[pa.Array]] = [[] for _ in columns]
        size = 0
        for piece in self.pieces(columns):
            for kept, values in zip(pieces, piece):
                kept.append(_narrowed(values))
                size += kept[-1].nbytes
            self.job.check_size(size, "the table", self.file)
        # pyarrow takes its limit on threads from OMP_NUM_THREADS.
        with ThreadPoolExecutor(min(4, pa.cpu_count())) as pool:
            columns_of_keys = list(pool.map(Keys.of, pieces))
        pieces.clear()
        pa.default_memory_pool().release_unused()  # NumPy takes memory next, and cannot reuse pyarrow's.
        return columns_of_keys

    def numbers(self, *columns: int, gaps: bool = False, exact: bool = True) -> np.ndarray:
        """A float32 matrix or, if it must be `exact` and needs it, a float64 one. With `gaps`, those are NaN."""
        matrices, count = [], 0
        for piece in self.pieces(columns):
            piece = [_as_seconds(values) if c in self.times else values for c, values in zip(columns, piece)]
            if all(pa.types.is_floating(values.type) or pa.types.is_integer(values.type) for values in piece):
                cells = pa.concat_arrays([values.cast(pa.float64(), safe=False) for values in piece])
            else:
                is_text = all(values.type == pa.string() for values in piece)
                cells = as_text(pa.concat_arrays(piece if is_text else list(map(as_text, piece))))
            matrix = self.to_floats(cells).reshape(len(columns), -1).T
            bad = is_bad_number(matrix, gaps)
            if bad.any():
                row, place = np.argwhere(bad)[0].tolist()
                value = as_text(piece[place])[row].as_py()
                found = f"column {self.titles(columns[place])}, found {quote(value) if value else 'nothing'}"
                raise self.error(f"expected a finite number in {found}{self.hint}", count + row)
            matrices.append(np.ascontiguousarray(narrow_floats(matrix) if exact else matrix.astype(np.float32)))
            count += len(matrix)
            self.job.check_size(4 * count * len(columns), "the table", self.file)
        matrix = np.concatenate(matrices)
        if exact:
            refuse_merged(matrix, lambda place: self.keys(columns[place])[0].codes, self.file)
        return matrix

    def to_floats(self, cells: pa.Array) -> np.ndarray:
        """Each cell's value: NaN for a gap, and infinity for what is no number."""
        if cells.type != pa.string():
            return cells.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
        self._decimal_mark = self._decimal_mark or self.job.take("decimal")
        if self._decimal_mark != "," and not pc.any(pc.match_substring(cells, ",")).as_py():
            if self._decimal_mark is None and pc.any(pc.match_substring(cells, ".")).as_py():
                self._decimal_mark = "."
            with contextlib.suppress(pa.ArrowInvalid):
                return self.to_floats(pc.if_else(pc.is_in(cells, pa.array(_GAPS)), None, cells).cast(pa.float64()))
        keys = Keys.of([cells])
        words = keys.words
        self._decimal_mark = self._decimal_mark or self._guess_decimal_mark(words)
        values = (np.nan if is_missing(word) else to_float(word, self._decimal_mark or ".") for word in words)
        return np.array([np.inf if value is None else value for value in values])[keys.codes]

    def _guess_decimal_mark(self, words: list[str]) -> str | None:
        """The mark of the first number that can only be read in one way."""
        sure = next((found[0] for found in map(marks, words) if len(found) == 1), None)
        doubtful = next((word for word in words if "," in word and marks(word)), None)
        if doubtful and not sure:
            choices = f"{option('decimal', ',')} or {option('decimal', '.')}"
            cause = f"the comma in {quote(doubtful)} could mark decimals or thousands; give the decimal mark with "
            raise DataError(cause + choices, self.file)
        return sure


def is_bad_number(values: np.ndarray, gaps: bool = False) -> np.ndarray:
    """Which values are too large for float32, or are NaN where no `gaps` are allowed."""
    is_large = np.abs(values) > np.finfo(np.float32).max
    return is_large if gaps else is_large | np.isnan(values)


def as_text(values: pa.Array) -> pa.Array:
    """Cells of any type as text without blanks around it. A gap is empty."""
    if pa.types.is_nested(values.type):
        values = pa.array([None if cell is None else str(cell) for cell in values.to_pylist()], pa.string())
    return pc.utf8_trim_whitespace(values.cast(pa.string())).fill_null("")


def _as_seconds(times: pa.Array) -> pa.Array:
    """Since 1970, whatever unit they are stored in."""
    return pc.divide(times.cast(pa.timestamp("us"), safe=False).cast(pa.int64()).cast(pa.float64(), safe=False), 1e6)


def _are_digits(values: pa.Array) -> bool:
    return values.type == pa.string() and pc.ascii_is_decimal(values).true_count == len(values) > 0


def _narrowed(text: pa.Array) -> pa.Array:
    """The cells as text or, if that loses nothing, as integers, which take less memory."""
    if not _are_digits(text) and not _are_digits(text := as_text(text)):
        return text
    lengths = pc.binary_length(text)
    longest = pc.max(lengths).as_py()
    if longest > 18 or pc.any(pc.and_(pc.starts_with(text, "0"), pc.greater(lengths, 1))).as_py():
        return text
    return text.cast(pa.int32() if longest < 10 else pa.int64())
