"""Find the reader for a name or a path."""

from __future__ import annotations

import os
from dataclasses import replace
from pathlib import Path

from ._arrays import read_arrays
from ._dataset import DataError, Dataset
from ._edges import make_undirected
from ._files import File, as_file, list_folder, list_zip
from ._job import Job
from ._karate import read_karate
from ._labels import interpret
from ._npy import Array
from ._planetoid import read_planetoid
from ._tu import read_tu


def load(
    name_or_path: str | os.PathLike[str],
    *,
    features: str | os.PathLike[str] | None = None,
    labels: str | os.PathLike[str] | None = None,
    undirected: bool = False,
    root: str | os.PathLike[str] | None = None,
) -> Dataset:
    """Read a graph or a collection of graphs."""
    job, path = Job(), Path(name_or_path)
    if str(name_or_path).lower() == "karate":
        data = read_karate()
    elif path.name.startswith("ind."):
        anchor = File(path if path.exists() else Path(f"{path}.graph"))
        data = read_planetoid(anchor, list_folder(path.parent, 0), job)
    else:
        files = list_folder(path) if path.is_dir() else list_zip(as_file(path), job)
        tu = [file for file in files if file.name.endswith("_A.txt")]
        data = read_tu(tu[0], files, job) if tu else read_arrays(files, path.stem, path, job)
    if root is not None:
        raise DataError("root applies to known names only")
    if features is not None:
        data = replace(data, features=Array(as_file(features), job).read_features())
    if labels is not None:
        data = replace(data, **interpret(Array(as_file(labels), job).read(), labels))
    if undirected:
        data = make_undirected(data, job, path)
    return replace(data, notes=tuple(job.notes))
