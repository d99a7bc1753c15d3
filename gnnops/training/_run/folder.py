"""Who may write to a run's folder, and which of its files gnnops may replace."""

import contextlib
import re
import struct
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from gnnops.training._group import Group
from gnnops.training._run.checkpoint import FORMAT, load_checkpoint

PLOT_PIXELS = (990, 385)
TRACE_MARK = "gnnops-training-trace"
_LOCK = ".gnnops.lock"
# Each file that a run writes, and bytes near its start that tell it from a user's file of the same name.
_MARKS = {
    "latest.pt": FORMAT.encode(),
    "best.pt": FORMAT.encode(),
    "log.json": b'"format": "gnnops-training-log"',
    "result.json": b'"format": "gnnops-training-result"',
    "curves.png": b"IHDR" + struct.pack(">II", *PLOT_PIXELS),
    "trace.json": TRACE_MARK.encode(),
}
_PARTIAL = re.compile(rf"\.({'|'.join(map(re.escape, _MARKS))})\.\d+\.partial")


def checkpoints_in(folder: Path, name: str) -> list[Path]:
    """The run's checkpoints of that name: its own, or one for each fold."""
    folds = sorted(folder.glob(f"fold-*/{name}"), key=lambda path: (len(str(path)), path))
    return [folder / name] if (folder / name).is_file() else folds


def latest_checkpoint(folder: Path) -> dict[str, Any]:
    """The checkpoint that holds the settings of the run in `folder`."""
    found = checkpoints_in(folder, "latest.pt")
    if not found:
        raise ValueError(f"cannot resume: {folder} holds no latest.pt")
    saved = load_checkpoint(found[0])
    if saved["settings"].get("folds") and found[0].parent == folder:
        raise ValueError(f"cannot resume: {folder} holds one fold; give the run's folder, {folder.resolve().parent}")
    return saved


def round_folders(home: Path, folds: int | None) -> list[Path]:
    """Where each round of a run keeps its files."""
    return [home / f"fold-{fold}" for fold in range(1, folds + 1)] if folds else [home]


def check_libraries() -> None:
    """Finds a missing library before training, where it would otherwise fail at the first save."""
    for library in ("filelock", "tensorboard", "matplotlib"):
        if find_spec(library) is None:
            raise ImportError(f"a run's folder needs {library}: pip install 'gnnops[train]'")


@contextlib.contextmanager
def claimed(home: Path, group: Group, *, folds: int | None, resume: bool, profile: bool) -> Iterator[None]:
    """Holds the folder for one run. The first process takes it, and its refusal is raised in every process."""
    with contextlib.ExitStack() as stack:
        refusal = None
        if group.rank == 0:
            try:
                stack.enter_context(_locked(home))
                _check_files(home, folds, resume, profile)
            except (ValueError, OSError) as error:
                refusal = error
        if refusal := group.collect(refusal)[0]:
            raise refusal
        if group.rank == 0:
            for folder in {home, *round_folders(home, folds)}:
                for path in folder.glob(".*.partial"):
                    if _PARTIAL.fullmatch(path.name):  # left by a kill during a save
                        path.unlink()
        yield


@contextlib.contextmanager
def _locked(home: Path) -> Iterator[None]:
    """The operating system holds the lock, so it ends with the process, however that ends."""
    import filelock

    if home.exists() and not home.is_dir():
        raise ValueError(f"{home} is a file; a run needs a folder")
    home.mkdir(parents=True, exist_ok=True)
    try:
        lock = filelock.FileLock(home / _LOCK).acquire(timeout=0)
    except filelock.Timeout:
        raise ValueError(f"{home} is in use by another run: wait for it to end, or choose another folder") from None
    with lock:
        try:
            yield
        finally:
            with contextlib.suppress(OSError):  # Windows removes the file on release, and not before
                (home / _LOCK).unlink()


def _check_files(home: Path, folds: int | None, resume: bool, profile: bool) -> None:
    paths = [home / "result.json"]
    for folder in round_folders(home, folds):
        if folder.is_file():
            raise ValueError(f"{folder} is a file where the run needs a folder: move it, or choose another folder")
        paths += [folder / name for name in _MARKS if name != "result.json" and (profile or name != "trace.json")]
    for path in paths:
        if (path.is_symlink() and not path.exists()) or (path.exists() and not _is_ours(path)):
            raise ValueError(f"{path} was not written by gnnops, and the run would replace it: move it first")
    if not resume and (checkpoints_in(home, "latest.pt") or checkpoints_in(home, "best.pt")):
        raise ValueError(f"{home} already holds a run: continue it with --resume, or choose another folder")


def _is_ours(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return _MARKS[path.name] in file.read(1 << 16)
