"""Read .npy files and .npz members: never a pickle, and never more than they hold."""

import math
import tokenize
from typing import IO, Any

import numpy as np

from .._dataset import DataError
from .._edges import CHUNK
from .._job import MAX_COUNT, Job
from .files import File
from .numbers import as_float

# Above this size, features that lie uncompressed in an archive are mapped, and no mapped file is searched for NaN.
LARGE = 16 << 20


def is_npy(file: File) -> bool:
    return file.head(6) == np.lib.format.MAGIC_PREFIX


class Array:
    """An array whose header has been read and whose values have not."""

    def __init__(self, file: File, job: Job) -> None:
        self.file, self._job = file, job
        with file.open() as stream:
            self.shape, is_fortran, self.dtype = self._read_header(stream)
            self._start = stream.tell()
        self._order: Any = "F" if is_fortran else "C"
        self.is_numeric = self.dtype.kind in "biuf"
        self.size = math.prod(self.shape)
        self.nbytes = self.size * self.dtype.itemsize
        if self.dtype.hasobject:
            raise DataError("holds pickled Python objects, which are never loaded; save plain arrays", file)
        self.expect("an array of numbers or text", self.dtype.kind in "biufUS" and self.dtype.itemsize > 0)
        self._place = file.offset()
        if self._place is None:
            job.check_size(self.nbytes, f"the declared shape {self.shape}", file)
        else:
            held = min(file.size, self._place[0].stat().st_size - self._place[1]) - self._start
            if held < self.nbytes:
                cause = f"declares shape {self.shape}, {self.nbytes:,} bytes, but holds {held:,}"
                raise DataError(cause, file)

    def expect(self, what: str, fits: bool) -> None:
        """Refuse the array, with its type and shape, unless it `fits`."""
        if not fits:
            raise DataError(f"expected {what}, found {self.dtype} {self.shape}", self.file)

    def _read_header(self, stream: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype]:
        npy = np.lib.format
        try:
            first = npy.read_magic(stream) == (1, 0)
            header = (npy.read_array_header_1_0 if first else npy.read_array_header_2_0)(stream)
            if min(header[0], default=0) < 0 or max(header[0], default=0) >= 2**62:
                raise ValueError(f"it declares shape {header[0]}")
        except (ValueError, TypeError, SyntaxError, tokenize.TokenError) as error:
            raise DataError(f"is not a NumPy array: {error}", self.file) from error
        return header

    def read(self, dtype: type | None = None) -> np.ndarray:
        """The values, converted piece by piece so that no second copy exists. int32 is for node numbers."""
        target = np.dtype(dtype or self.dtype.newbyteorder("="))
        self._job.check_size(self.size * target.itemsize, f"the declared shape {self.shape}", self.file)
        values = np.empty(self.size, target)
        with self.file.open() as stream:
            stream.read(self._start)
            for start in range(0, self.size, CHUNK):
                size = min(CHUNK, self.size - start) * self.dtype.itemsize
                raw = stream.read(size)
                if len(raw) < size:
                    raise DataError(f"is cut short: it declares shape {self.shape}", self.file)
                piece = np.frombuffer(raw, self.dtype)
                if dtype is np.int32:
                    self._check_node_numbers(piece)
                values[start : start + CHUNK] = piece
        return values.reshape(self.shape, order=self._order)

    def _check_node_numbers(self, piece: np.ndarray) -> None:
        self.expect("node numbers", piece.dtype.kind in "iuf")
        bad = (piece < 0) | (piece >= np.float64(MAX_COUNT))
        if piece.dtype.kind == "f":
            bad |= piece != np.round(piece)
        if bad.any():
            cause = f"expected whole numbers from 0 to {MAX_COUNT - 1:,}, found {piece[bad][0]}"
            raise DataError(cause, self.file)

    def read_features(self) -> np.ndarray:
        """A float matrix, mapped where that is possible."""
        self.expect("features of shape [N, F]", self.is_numeric and len(self.shape) in (1, 2) and self.size > 0)
        is_float = self.dtype.kind == "f" and self.dtype.itemsize <= 8
        worthwhile = self.file.archive is None or self.nbytes > LARGE
        values: np.ndarray
        if self._place and is_float and self.dtype.isnative and worthwhile:
            path, offset = self._place
            values = np.memmap(path, self.dtype, "r", offset + self._start, self.shape, self._order)
        else:
            if self.nbytes > LARGE:
                self._job.note(f"{self.file} was read into memory: only uncompressed floats can be mapped")
            values = as_float(self.read(None if is_float or self.dtype.itemsize >= 4 else np.float32), self.file)
        values = values[:, None] if values.ndim == 1 else values
        if not isinstance(values, np.memmap) or self.nbytes <= LARGE:
            check_finite(values, self.file)
        return values


def check_finite(values: np.ndarray, file: object) -> None:
    if values.size and not (np.isfinite(values.min()) and np.isfinite(values.max())):
        row = np.argwhere(~np.isfinite(values))[0][0]
        raise DataError(f"row {row} (counted from 0) holds NaN or an infinite value", file)
