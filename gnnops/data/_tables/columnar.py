"""Tables whose columns have types: Parquet, in one file or a folder of parts, and Feather."""

import contextlib
import urllib.parse
from collections.abc import Iterator, Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from .._dataset import DataError
from .._io.fields import SAMPLE
from .._io.files import File, parquet_parts
from .._job import Job
from .table import Table, as_text

_CELLS_IN_A_BATCH = 1 << 18
_SMALL_FILE = 4 << 20


def is_parquet(file: File) -> bool:
    return file.is_folder or file.suffix in (".parquet", ".pq") or file.head(5) == b"PAR1\x15"


def is_feather(file: File) -> bool:
    return file.suffix in (".feather", ".arrow") or file.head(8) == b"ARROW1\0\0"


class Columnar(Table):
    """The table in a file, or a `batch` of rows in memory that messages attribute to that file."""

    def __init__(self, file: File, job: Job, batch: pa.RecordBatch | None = None) -> None:
        self.file, self.job, self._batch = file, job, batch
        with self._reading():
            first = next((batch for batch in self._batches(None, SAMPLE) if len(batch)), None)
            if first is None:
                raise DataError("holds no rows of data", file)
            self.names, self.width = first.schema.names, first.num_columns
            self.times = [c for c, kind in enumerate(first.schema.types) if str(kind).startswith(("date", "timestamp"))]
            self.sample = list(map(list, zip(*map(self._sample_of, first.slice(0, SAMPLE).columns))))

    def pieces(self, columns: Sequence[int]) -> Iterator[list[pa.Array]]:
        names = [self.name(column) for column in columns]
        with self._reading():
            for batch in self._batches(names, max(_CELLS_IN_A_BATCH // len(names), 1 << 12)):
                yield [self._decoded(batch.column(name)) for name in names]

    def error(self, cause: str, row: int = 0) -> DataError:
        return DataError(f"row {row + 1:,}: {cause}", self.file)

    def _batches(self, names: list[str] | None, rows: int) -> Iterator[pa.RecordBatch]:
        """Runs of about this many rows, with at least the named columns."""
        if self._batch is not None:
            yield self._batch
        elif not is_parquet(self.file):
            reader, size = pa.ipc.open_file(self._source(self.file)), 0
            for batch in map(reader.get_batch, range(reader.num_record_batches)):
                size += batch.nbytes
                self.job.check_unpacked(size, self.file.size, "unpacking this table", self.file)
                yield batch
        elif not self.file.is_folder:
            yield from self._parquet_batches(self.file, names, rows)
        else:
            for path in parquet_parts(Path(self.file.path)):
                # A folder such as year=2024 holds the value of a column.
                shared = [part.split("=", 1) for part in path.relative_to(self.file.path).parts[:-1] if "=" in part]
                for batch in self._parquet_batches(File(path), names, rows):
                    for name, value in shared:
                        batch = batch.append_column(name, pa.repeat(urllib.parse.unquote(value), len(batch)))
                    yield batch

    def _parquet_batches(self, file: File, names: list[str] | None, rows: int) -> Iterator[pa.RecordBatch]:
        import pyarrow.parquet

        source = self._source(file)
        sizes = pyarrow.parquet.read_metadata(source)
        pages = max((sizes.row_group(group).total_byte_size for group in range(sizes.num_row_groups)), default=0)
        self.job.check_unpacked(
            max(pages, 4 * sizes.num_rows * len(names or ())), file.size, "unpacking this table", file
        )
        # A small file can store one long text for many rows, so text stays encoded until its full size is checked.
        texts = range(sizes.num_columns) if file.size < _SMALL_FILE else None
        with pyarrow.parquet.ParquetFile(source, metadata=sizes, read_dictionary=texts, pre_buffer=False) as reader:
            yield from reader.iter_batches(rows, columns=names, use_threads=False)

    def _source(self, file: File) -> Path | pa.Buffer:
        is_on_disk = file.archive is None and not file.is_packed()
        return Path(file.path) if is_on_disk else pa.py_buffer(b"".join(file.chunks(self.job)))

    def _decoded(self, values: pa.Array) -> pa.Array:
        """Categories as their values."""
        if not pa.types.is_dictionary(values.type):
            return values
        size = pc.sum(pc.binary_length(as_text(values.dictionary)).take(values.indices)).as_py() or 0
        self.job.check_unpacked(size, self.file.size, "unpacking this table", self.file)
        return values.dictionary_decode()

    def _sample_of(self, values: pa.Array) -> list[str]:
        try:
            return as_text(self._decoded(values)).to_pylist()
        except pa.ArrowException:  # Such as bytes. The column can still be left unused.
            return ["unreadable"] * len(values)

    @contextlib.contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (pa.ArrowException, OSError, KeyError) as error:
            raise DataError(f"cannot be read as a table: {str(error).splitlines()[0]}", self.file) from error
