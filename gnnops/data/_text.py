"""Decode a text file, whatever its encoding and line ends, into blocks of numbered lines."""

from __future__ import annotations

import codecs
import io
import unicodedata
from collections.abc import Iterator

from ._dataset import DataError
from ._files import File
from ._job import Job, option

BLOCK = 1 << 20
_LONGEST_LINE = 16 << 20
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
# A byte-order mark can also lie inside files that were joined; Ctrl-Z ends old DOS files.
_INVISIBLE = "\ufeff\u200b\x1a"


class Text:
    """A text file that has been checked against the size limit and can be read any number of times."""

    def __init__(self, file: File, job: Job) -> None:
        self.file = file
        self.encoding = job.take("encoding") or _marked_encoding(file.head(64))
        is_utf8 = self._survey(job)
        # Valid UTF-8 may hold the replacement character. Anywhere else it marks bytes that did not decode.
        self._decodes = is_utf8 and codecs.lookup(self.encoding or "utf-8").name == "utf-8"
        if self.encoding is None:
            self.encoding = "utf-8" if is_utf8 else "cp1252"
            if not is_utf8:
                job.note(f"{file.name} is not UTF-8 and was read as Windows-1252; see {option('encoding')}")

    def _survey(self, job: Job) -> bool:
        """Pass over the file without keeping any of it, so that a small bomb takes no memory."""
        decoder = codecs.getincrementaldecoder("utf-8")()
        is_utf8, size, line = True, 0, 1
        with self.file.open() as stream:
            packed = self.file.is_packed()
            while True:
                chunk = stream.read(BLOCK)
                size += len(chunk)
                if packed:
                    job.check_size(size, "unpacking this file", self.file)
                if self.encoding is None and b"\0" in chunk:
                    line += chunk.count(b"\n", 0, chunk.index(0))
                    raise DataError("expected text, found binary data (a zero byte)", self.file, line)
                line += chunk.count(b"\n")
                try:
                    is_utf8 = is_utf8 and decoder.decode(chunk, final=not chunk) is not None
                except UnicodeDecodeError:
                    is_utf8 = False
                if not chunk:
                    return is_utf8

    def blocks(self, start: int = 1) -> Iterator[tuple[int, str]]:
        """Runs of whole lines from line `start` on, each with its first line's number. Lines end in LF."""
        line = 1
        with self.file.open() as stream:
            text = io.TextIOWrapper(stream, self.encoding, errors="replace")
            while block := text.read(BLOCK):
                rest = text.readline(_LONGEST_LINE)
                block += rest
                if len(rest) == _LONGEST_LINE:
                    cause = f"the line is longer than the limit of {_LONGEST_LINE:,} characters"
                    raise DataError(cause, self.file, line + block.count("\n", 0, -1))
                if "\ufffd" in block and not self._decodes:
                    raise DataError(
                        f"the text is not valid {self.encoding}; name its encoding with {option('encoding')}",
                        self.file,
                        line + block.count("\n", 0, block.index("\ufffd")),
                    )
                for character in _INVISIBLE:
                    block = block.replace(character, "")
                # macOS writes an accent apart from its letter, which must not make a second node.
                block = block if block.isascii() else unicodedata.normalize("NFC", block)
                end = line + block.count("\n")
                if end >= start:
                    yield max(line, start), block.split("\n", max(start - line, 0))[-1]
                line = end

    def lines(self, start: int = 1) -> Iterator[tuple[int, str]]:
        """The lines that are not blank, with their numbers."""
        for first, block in self.blocks(start):
            for number, line in enumerate(block.split("\n"), first):
                if line.strip():
                    yield number, line


def _marked_encoding(head: bytes) -> str | None:
    for mark, encoding in _MARKS:
        if head.startswith(mark):
            return encoding
    # UTF-16 without a mark: every other byte of Latin text is zero.
    for zeros, letters, encoding in ((1, 0, "utf-16-le"), (0, 1, "utf-16-be")):
        if len(head) >= 4 and not any(head[zeros::2]) and all(head[letters::2]):
            return encoding
    return None
