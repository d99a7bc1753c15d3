"""A text file as blocks of numbered lines."""

import io
import unicodedata
from collections.abc import Iterator

from .._dataset import DataError
from .._job import Job, option
from .files import File

BLOCK = 1 << 20
_LONGEST_LINE = 16 << 20
_LINES_IN_A_FIELD = 10_000
_ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")
# chardet's limit, in bytes. To judge a whole file it would need twice the file's size in memory.
_EXAMINED = 4 << 20
_ADVICE = f"name its encoding with {option('encoding')}, such as utf-8, cp1252 or utf-16-le"
# A byte-order mark can also lie inside files that were joined; Ctrl-Z ends old DOS files.
_INVISIBLE = "\ufeff\u200b\x1a"


class Text:
    """A text file that has been checked against the size limits and can be read any number of times."""

    def __init__(self, file: File, job: Job) -> None:
        self.file = file
        file.check_unpacked(job)
        self.encoding = file.encoding or job.take("encoding") or _detect(file, job)

    def blocks(self, start: int = 1) -> Iterator[tuple[int, str]]:
        """Runs of whole lines from line `start` on, each with its first line's number. Lines end in LF."""
        line = 1
        with self.file.open() as stream:
            text = io.TextIOWrapper(stream, self.encoding)
            try:
                while block := self._read_block(text, line):
                    end = line + block.count("\n")
                    if end > start:
                        yield max(line, start), block.split("\n", max(start - line, 0))[-1]
                    line = end
            except UnicodeDecodeError as error:  # Its object is the last bytes that were read.
                before = self.file.head(stream.tell() - len(error.object) + error.start)
                raise self._invalid(before.count(b"\n") + 1) from error
            except UnicodeError as error:  # UTF-16 without its byte-order mark
                raise self._invalid(1) from error

    def lines(self, start: int = 1) -> Iterator[tuple[int, str]]:
        """The lines that are not blank, with their numbers."""
        for first, block in self.blocks(start):
            yield from ((number, line) for number, line in enumerate(block.split("\n"), first) if line.strip())

    def _invalid(self, line: int) -> DataError:
        return DataError(f"is binary data, or not valid {self.encoding}; {_ADVICE}", self.file, line)

    def _read_block(self, text: io.TextIOWrapper, line: int) -> str:
        parts = [text.read(BLOCK), text.readline(_LONGEST_LINE)]
        # A quoted field may hold line breaks, and must stay in one block.
        quotes = sum(part.count('"') for part in parts if '"' in part)
        while quotes % 2 and parts[-1].endswith("\n") and len(parts) < _LINES_IN_A_FIELD:
            parts.append(text.readline(_LONGEST_LINE))
            quotes += parts[-1].count('"')
        block = "".join(parts)
        if len(parts[-1]) == _LONGEST_LINE:
            cause = f"the line is longer than the limit of {_LONGEST_LINE:,} characters"
            raise DataError(cause, self.file, line + block.count("\n", 0, -1))
        if "\0" in block:
            raise self._invalid(line + block.count("\n", 0, block.index("\0")))
        for character in _INVISIBLE:
            block = block.replace(character, "")
        # macOS writes an accent apart from its letter, which must not make a second node.
        block = unicodedata.normalize("NFC", block)
        return block + "\n" if block and not block.endswith("\n") else block


def _detect(file: File, job: Job) -> str:
    import chardet

    found = chardet.detect(file.head(_EXAMINED + 1), max_bytes=_EXAMINED, include_encodings=_ENCODINGS)
    if found["encoding"] is None:
        raise DataError(f"looks like binary data; if it is text, {_ADVICE}", file)
    if found["encoding"] == "Windows-1252":
        job.note(f"{file.name} is not UTF-8 and was read as Windows-1252; see {option('encoding')}")
    return found["encoding"].replace("ascii", "utf-8")  # of which ASCII is a part
