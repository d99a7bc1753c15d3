"""Files on disk and members of zip archives, behind one interface. Nothing is unpacked to disk."""

from __future__ import annotations

import bz2
import gzip
import io
import lzma
import os
import re
import struct
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import IO, Any

from .._dataset import DataError
from .._job import Job

_PACKED_SUFFIX = re.compile(r"\.(gz|bz2|xz)$", re.IGNORECASE)
_UNPACKERS: dict[bytes, Any] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh[1-9]1AY&SY": bz2.open,
    rb"\xfd7zXZ\x00": lzma.open,
}
_DAMAGE = (EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, NotImplementedError)
# OGB's deepest file is NAME/split/scaffold/train.csv.gz.
_FOLDER_DEPTH = 3


@dataclass(frozen=True)
class File:
    """A file on disk or, if it has an `archive`, a member of that zip file.

    `contents` stand in for the file's own, as when a spreadsheet has been turned into CSV. `encoding` is set
    where the format fixes it.
    """

    path: Path | PurePosixPath
    archive: File | None = None
    member: zipfile.ZipInfo | None = None
    contents: bytes | None = field(default=None, repr=False)
    encoding: str | None = None

    def __str__(self) -> str:
        return str(self.path) if self.archive is None else f"{self.archive}/{self.path}"

    @property
    def name(self) -> str:
        """The last part of the path, without .gz, .bz2 or .xz."""
        return _PACKED_SUFFIX.sub("", self.path.name)

    @property
    def stem(self) -> str:
        return PurePosixPath(self.name).stem

    @property
    def suffix(self) -> str:
        return PurePosixPath(self.name).suffix.lower()

    @property
    def is_folder(self) -> bool:
        """Whether this is a folder of Parquet parts, which counts as one file."""
        return self.archive is None and Path(self.path).is_dir()

    @property
    def size(self) -> int:
        if self.is_folder:
            return sum(part.stat().st_size for part in parquet_parts(Path(self.path)))
        return Path(self.path).stat().st_size if self.member is None else self.member.file_size

    def folder_name(self) -> str:
        """The name of the folder that holds the file or, at the top of an archive, the archive's."""
        if self.archive is None:
            return Path(self.path).parent.resolve().name
        return self.path.parent.name or self.archive.stem

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        """The contents, decompressed according to their first bytes rather than their name."""
        try:
            with ExitStack() as stack:
                stream = self._open_stored(stack)
                unpacker = _unpacker(stream)
                yield stack.enter_context(unpacker(stream)) if unpacker else stream
        except (*_DAMAGE, OSError) as error:
            if isinstance(error, OSError) and error.errno is not None:
                raise DataError(f"cannot be read: {error.strerror}", self) from error
            raise DataError(f"is damaged or cut short: {error}", self) from error

    def chunks(self, job: Job) -> Iterator[bytes]:
        """The contents piece by piece, refused as soon as they unpack to too much."""
        size, is_packed = 0, self.is_packed()
        stored = self.size if self.member is None else self.member.compress_size
        with self.open() as stream:
            while chunk := stream.read(1 << 20):
                size += len(chunk)
                if is_packed and self.contents is None:
                    job.check_unpacked(size, stored, "unpacking this file", self)
                yield chunk

    def check_unpacked(self, job: Job) -> None:
        """Refuse compressed contents that pass the limits, before anything is made of them."""
        for _ in self.chunks(job) if self.is_packed() else ():
            pass

    def head(self, size: int = 512) -> bytes:
        if self.is_folder:
            return b""
        with self.open() as stream:
            return stream.read(size)

    def is_packed(self) -> bool:
        """Whether the contents can be larger than what they take on disk."""
        return self.offset() is None

    def offset(self) -> tuple[Path, int] | None:
        """Where the contents lie on disk, byte for byte, or None if they are compressed."""
        with ExitStack() as stack:
            if _unpacker(self._open_stored(stack)):
                return None
        if self.archive is None or self.member is None:
            return Path(self.path), 0
        outer = self.archive.offset()
        if outer is None or self.member.compress_type != zipfile.ZIP_STORED:
            return None
        start = outer[1] + self.member.header_offset
        with outer[0].open("rb") as stream:
            # The local header ends with the lengths of a name and an extra field, which precede the data.
            stream.seek(start + 26)
            return outer[0], start + 30 + sum(struct.unpack("<HH", stream.read(4)))

    def _open_stored(self, stack: ExitStack) -> IO[bytes]:
        if self.contents is not None:
            return io.BufferedReader(io.BytesIO(self.contents))
        if self.archive is None or self.member is None:
            return stack.enter_context(Path(self.path).open("rb"))
        if self.member.flag_bits & 1:
            raise DataError("is encrypted; unpack the archive first", self)
        archive = stack.enter_context(zipfile.ZipFile(stack.enter_context(self.archive.open())))
        return stack.enter_context(archive.open(self.member))


def _unpacker(stream: Any) -> Any:
    start = stream.peek(10)
    return next((unpack for magic, unpack in _UNPACKERS.items() if re.match(magic, start)), None)


def as_file(path: str | os.PathLike[str]) -> File:
    """A file that the user named."""
    path = Path(path).expanduser()
    if not path.exists():
        raise DataError("no such file", path)
    if not path.is_file() and not is_parquet_folder(path):
        kind = "a folder" if path.is_dir() else "a pipe or a device, which cannot be read twice"
        raise DataError(f"expected a file, found {kind}", path)
    return File(path)


def is_parquet_folder(path: Path) -> bool:
    """Whether this is one table in parts, as Spark, Dask and pyarrow write it."""
    if not path.is_dir() or not os.access(path, os.R_OK):
        return False
    # Parts are numbered, or lie in folders such as year=2024. edges.parquet beside labels.parquet is two tables.
    part = r".*=.*|.*\.(parquet|pq)" if path.suffix.lower() == ".parquet" else r".*=.*|.*\d.*\.(parquet|pq)"
    if not all(re.fullmatch(rf"[._].*|{part}", entry.name) for entry in path.iterdir()):
        return False
    suffixes = {part.suffix for part in parquet_parts(path)}
    return bool(suffixes) and suffixes <= {".parquet", ".pq"}


def parquet_parts(folder: Path) -> list[Path]:
    """The files of such a table, without the hidden ones and those that the writer keeps for itself."""
    paths = sorted(path for path in folder.rglob("*") if path.is_file())
    return [path for path in paths if not any(part.startswith((".", "_")) for part in path.relative_to(folder).parts)]


def is_zip(file: File) -> bool:
    return file.head(4) in (b"PK\x03\x04", b"PK\x05\x06")


def _is_litter(name: str) -> bool:
    return name.startswith(".") or name == "__MACOSX"


def list_zip(file: File, job: Job) -> list[File]:
    """An archive's members. It is refused if its compressed members declare more than the limit."""
    with file.open() as stream, zipfile.ZipFile(stream) as archive:
        members = [member for member in archive.infolist() if not member.is_dir()]
    packed = file.is_packed()
    size = sum(m.file_size for m in members if packed or m.compress_type != zipfile.ZIP_STORED)
    job.check_size(size, "unpacking this archive", file)
    files = [File(PurePosixPath(m.filename.replace("\\", "/")), file, m) for m in members]
    return [f for f in files if not any(map(_is_litter, f.path.parts))]


def list_folder(folder: Path, depth: int = _FOLDER_DEPTH) -> list[File]:
    """The files in a folder and in the folders near the top of it."""
    try:
        entries = sorted(entry for entry in folder.iterdir() if not _is_litter(entry.name))
    except OSError as error:
        raise DataError(f"cannot be read: {error.strerror}", folder) from error
    files = []
    for entry in sorted(entries, key=Path.is_dir):
        if entry.is_file() or is_parquet_folder(entry):
            files.append(File(entry))
        elif depth and entry.is_dir() and os.access(entry, os.R_OK):
            files += list_folder(entry, depth - 1)
    return files


def beside(file: File, files: list[File]) -> dict[str, File]:
    """The files in the same folder as `file`, by lower-case name."""
    return {other.name.lower(): other for other in files if other.path.parent == file.path.parent}
