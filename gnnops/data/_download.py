"""Data sets known by name: find their files under a folder, or fetch them from their publishers."""

import hashlib
import http.client
import os
import re
import tempfile
import urllib.request
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from tqdm import tqdm

from ._dataset import DataError, Dataset
from ._formats import planetoid
from ._formats.recognise import read_path
from ._io.files import File, list_folder, list_zip
from ._job import Job

PUBLISHERS = {
    "planetoid": "https://github.com/kimiyoung/planetoid/raw/master/data",
    "reddit": "https://data.dgl.ai/dataset",
    "tu": "https://www.chrsmrrs.com/graphkerneldatasets",
}
PLANETOID_NAMES = ("Cora", "CiteSeer", "PubMed")
CHECKSUMS = {
    "Cora": "d671ba329ef0307ef2f4b4a243fc797f6023706ab15934c6d932b1a86ce5df79",
    "CiteSeer": "93135c2cc334e83197d77086921bf66ecba74786b825b11dcb2fb440c0e45f3e",
    "PubMed": "16fa95578087d216b8c6ef4ff26d1cc2a57df00ae13b4a99b720a16b55c1adca",
}
TU_NAMES = (
    *("AIDS", "BZR", "COLLAB", "COX2", "DD", "DHFR", "ENZYMES", "FRANKENSTEIN", "IMDB-BINARY", "IMDB-MULTI"),
    *("MUTAG", "Mutagenicity", "NCI1", "NCI109", "PROTEINS", "PROTEINS_full", "PTC_FM", "PTC_FR", "PTC_MM"),
    *("PTC_MR", "REDDIT-BINARY", "REDDIT-MULTI-5K", "REDDIT-MULTI-12K"),
)
_TIMEOUT_SECONDS = 60


@dataclass(frozen=True)
class Known:
    """A published set.

    Attributes:
        files: what to fetch.
        anchors: the names of files that show the set is there, best first. The first is put in place last.
    """

    name: str
    publisher: str
    files: tuple[str, ...]
    anchors: tuple[str, ...]


def look_up(text: str) -> Known | None:
    """The set with this name, in any case. Any TU set can be named as tu:NAME."""
    key = text.lower()
    for name in PLANETOID_NAMES:
        if key == name.lower():
            files = tuple(f"ind.{key}.{part}" for part in planetoid.PARTS)
            return Known(name, "planetoid", files, (f"ind.{key}.graph",))
    if key == "reddit":
        return Known("Reddit", "reddit", ("reddit.zip",), ("reddit_graph.npz", "reddit.zip"))
    spelled = {name.lower(): name for name in TU_NAMES}.get(key.removeprefix("tu:"))
    if spelled is None and re.fullmatch(r"tu:\w[\w-]*", text, re.ASCII | re.IGNORECASE):
        spelled = text[3:]
    return Known(spelled, "tu", (f"{spelled}.zip",), (f"{spelled}.zip", f"{spelled}_A.txt")) if spelled else None


def read_known(known: Known, root: Path, job: Job) -> Dataset:
    """Read the set from under `root`, downloading it first if it is not there."""
    files = list_folder(root) if root.is_dir() else []
    found = (Path(f.path) for anchor in known.anchors for f in files if f.name.lower() == anchor.lower())
    return _read_whole(known, next(found, None) or _download(known, root, job.max_bytes), job)


def _read_whole(known: Known, path: Path, job: Job) -> Dataset:
    """Refuse a set without its labels: one of its files alone could still be read as a plain graph."""
    data = read_path(path, job)
    if data is None or data.labels is None:
        raise DataError(f"some of the files of {known.name} are missing", path)
    return data


def _download(known: Known, root: Path, max_bytes: int) -> Path:
    """Fetch into a hidden folder, prove that the files can be read, and only then move them into place."""
    job, home = Job(max_bytes), root / known.name
    try:
        root.mkdir(parents=True, exist_ok=True)
        staging = tempfile.TemporaryDirectory(prefix=".download-", dir=root)
    except OSError as error:
        cause = f"cannot download here: {error.strerror}; choose a folder with --data-path (root=...)"
        raise DataError(cause, root) from error
    with staging as folder:
        stage = Path(folder)
        for name in known.files:
            _fetch(f"{PUBLISHERS[known.publisher]}/{name}", stage / name, job)
        try:
            if known.name in CHECKSUMS and checksum(stage.iterdir()) != CHECKSUMS[known.name]:
                raise DataError("its SHA-256 is not that of the published files")
            if known.publisher == "reddit":
                _unpack_reddit(stage / "reddit.zip", job)
            _read_whole(known, stage / known.anchors[0], job)
        except DataError as error:
            cause = f"the download of {known.name} is not usable and was discarded: {error}"
            raise DataError(cause.replace(f"{stage}{os.sep}", ""), PUBLISHERS[known.publisher]) from error
        home.mkdir(exist_ok=True)
        # Each move is atomic and the anchor comes last, so another process sees all of the set or none.
        for path in sorted(stage.iterdir(), key=lambda path: path.name == known.anchors[0]):
            path.replace(home / path.name)
    return home / known.anchors[0]


def checksum(paths: Iterable[Path]) -> str:
    """The SHA-256 of the files' own, in order of name. It leaves out the one published file that was not at hand."""
    digests = (hashlib.sha256(path.read_bytes()).digest() for path in sorted(paths) if path.name != "ind.pubmed.allx")
    return hashlib.sha256(b"".join(digests)).hexdigest()


def _fetch(url: str, target: Path, job: Job) -> None:
    try:
        with urllib.request.urlopen(url, timeout=_TIMEOUT_SECONDS) as response:
            declared = response.length
            job.check_size(declared or 0, "the download", url)
            with tqdm.wrapattr(response, "read", declared, desc=target.name, disable=None) as source:
                _save(source, target, url, job)
        if (size := target.stat().st_size) < (declared or 0):
            raise OSError(f"the connection closed after {size:,} of {declared:,} bytes")
    except (OSError, http.client.HTTPException) as error:
        raise DataError(
            f"the download failed: {getattr(error, 'reason', error)}; try again, or put the set's files in a "
            "folder and name it with --data-path (root=...)",
            url,
        ) from error


def _save(source: IO[bytes], target: Path, origin: object, job: Job) -> None:
    with target.open("wb") as stream:
        while chunk := source.read(1 << 20):
            job.check_size(stream.tell() + len(chunk), "the download", origin)
            stream.write(chunk)
        stream.flush()
        os.fsync(stream.fileno())


def _unpack_reddit(archive: Path, job: Job) -> None:
    """Keep the two .npz files rather than their archive, in which they would be slow to read."""
    for member in list_zip(File(archive), job):
        if member.name in ("reddit_graph.npz", "reddit_data.npz") and member.name == member.path.name:
            with member.open() as source:
                _save(source, archive.parent / member.name, member, job)
    archive.unlink()
