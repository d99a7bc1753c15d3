"""`load`: check the options, find the data, and apply what is common to every format."""

from __future__ import annotations

import codecs
import difflib
import numbers
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from ._dataset import DataError, Dataset
from ._download import PLANETOID_NAMES, TU_NAMES, default_root, look_up, read_known
from ._edges import MERGES, make_undirected
from ._files import File, as_file
from ._formats import read_path, refuse_foreign
from ._job import MAX_BYTES, Job
from ._join import join
from ._karate import read_karate
from ._splits import note_overlap

PathLike = str | os.PathLike[str]

_CHOICES = {"ids": ("integer", "text"), "decimal": (".", ","), "merge": tuple(MERGES)}
_TYPES: dict[str, tuple[Any, str]] = {
    "name_or_path features labels root": (str | os.PathLike, "a path"),
    "undirected reverse attributes header table_header": (bool, "True or False"),
    "max_bytes skip_rows": (numbers.Integral, "an integer"),
    "split weight_column id_column label_column": (str | numbers.Integral, "a name or a number"),
    "columns feature_columns": (list | tuple, "a list of names or numbers"),
    "separator table_separator comments encoding missing ids decimal merge": (str, "a string"),
}


def load(
    name_or_path: PathLike,
    *,
    features: PathLike | None = None,
    labels: PathLike | None = None,
    undirected: bool = False,
    root: PathLike | None = None,
    reverse: bool = False,
    merge: str | None = None,
    split: str | int | None = None,
    attributes: bool | None = None,
    max_bytes: int = MAX_BYTES,
    header: bool | None = None,
    separator: str | None = None,
    skip_rows: int | None = None,
    columns: Sequence[str | int] | None = None,
    weight_column: str | int | None = None,
    ids: str | None = None,
    table_header: bool | None = None,
    table_separator: str | None = None,
    id_column: str | int | None = None,
    feature_columns: Sequence[str | int] | None = None,
    label_column: str | int | None = None,
    missing: str | None = None,
    comments: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
) -> Dataset:
    """Read a graph, or a collection of graphs, with its features, labels and split.

    The format and a table's layout are found from the data. An option left at None is worked out where
    that is safe, and otherwise asked for in the error. A column is a name, or a number counted from 1.

    Args:
        name_or_path: a file, folder, zip archive or Planetoid prefix; or karate, Cora, CiteSeer, PubMed,
            Reddit or a TU set's name, in any case (``tu:NAME`` for the less common ones).
        features: a table joined on the nodes' ids, a .npy file (memory-mapped) or a SciPy sparse .npz.
        labels: a table joined on the nodes' ids, or a .npy file.
        undirected: give every connected pair one edge in each direction.
        root: the folder searched for a known name's files, and downloaded into. The default is the cache.
        reverse: turn every edge round.
        merge: "sum", "mean", "min" or "max", where `undirected` finds a pair with different weights.
        split: which of several splits to take: a number from 0, or OGB's name for it.
        attributes: whether a TU set's continuous attributes join its one-hot labels as features.
        max_bytes: the most that an archive may unpack to, or a declared size may take.
        header: whether the edge list's first row holds names.
        separator: between the edge list's fields; "space" is any run of blanks.
        skip_rows: lines to pass over at the top of the edge list.
        columns: the edge list's source and target columns.
        weight_column: the edge list's weights, or "none".
        ids: "integer" or "text".
        table_header: as `header`, for the feature and label tables.
        table_separator: as `separator`, for the feature and label tables.
        id_column: those tables' ids, or "none" if their rows are in node order.
        feature_columns: the columns of features.
        label_column: the column of labels.
        missing: the word that stands for no label, beside an empty field.
        comments: what starts a comment line, or "none".
        decimal: the decimal mark, "." or ",".
        encoding: of text files.

    Raises:
        DataError: the data is absent, broken, ambiguous or too large, or an option does not apply to it.
    """
    options = dict(locals())
    _check_options(options)
    for name in ("name_or_path", "features", "labels", "undirected", "root", "reverse", "max_bytes"):
        del options[name]
    job = Job(max_bytes, undirected, **options)
    given = [None if path is None else _table_file(path) for path in (features, labels)]
    data = _read(name_or_path, root, job)
    feature_file, label_file = (file or _found(role, job) for file, role in zip(given, job.found))
    if feature_file or label_file:
        data = join(data, feature_file, label_file, job)
    if reverse:
        data = replace(data, src=data.dst, dst=data.src)
    if undirected:
        data = make_undirected(data, job, name_or_path)
    note_overlap(data, job)
    job.refuse_unused(name_or_path)
    return replace(data, notes=tuple(job.notes))


def _check_options(options: dict[str, Any]) -> None:
    for names, (kinds, expected) in _TYPES.items():
        for name in names.split():
            value = options[name]
            optional = name not in ("name_or_path", "undirected", "reverse", "max_bytes")
            wrong = not isinstance(value, kinds) or (isinstance(value, bool) and kinds is not bool)
            if wrong and not (value is None and optional):
                raise TypeError(f"{name} must be {expected}, found {type(value).__name__}")
            if isinstance(value, str | list | tuple) and not value and name != "missing":
                raise ValueError(f"{name} must be {expected}, found {value!r}")
    for name, choices in _CHOICES.items():
        if options[name] not in (None, *choices):
            raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, found {options[name]!r}")
    for name, least in (("max_bytes", 1), ("skip_rows", 0)):
        if options[name] is not None and options[name] < least:
            raise ValueError(f"{name} must be {least} or more, found {options[name]}")
    if options["columns"] is not None and len(options["columns"]) != 2:
        raise ValueError(f"columns must name a source and a target, found {options['columns']!r}")
    try:
        "".encode(codecs.lookup(options["encoding"] or "utf-8").name)
    except LookupError:
        raise ValueError(f"encoding must be like 'utf-8' or 'cp1251', found {options['encoding']!r}") from None


def _table_file(path: PathLike) -> File:
    file = as_file(path)
    refuse_foreign(file)
    return file


def _found(role: str, job: Job) -> File | None:
    """The feature or label file that lay beside the edges in a folder."""
    files = job.found[role]
    if len(files) > 1:
        raise DataError(f"{files[1].name} could also hold the {role}; choose with --{role} ({role}=...)", files[0])
    if files:
        job.note(f"{role} were read from {files[0].path.name}")
    return files[0] if files else None


def is_name(text: str) -> bool:
    """Whether `text` is a known name that no path hides. A run is often named after its data, and hides nothing."""
    path = Path(text)
    taken = path.exists() and not any((path / name).exists() for name in ("latest.pt", "best.pt", "fold-1"))
    return not taken and (text.lower() == "karate" or bool(look_up(text)))


def _read(name_or_path: PathLike, root: PathLike | None, job: Job) -> Dataset:
    """A path that exists comes before a known name, unless `root` says that a name is meant."""
    text, path = os.fspath(name_or_path), Path(name_or_path).expanduser()
    folder = None if root is None else Path(root).expanduser()
    known = look_up(text)
    if known and (folder or is_name(text)):
        return read_known(known, folder or default_root(), job)
    if text.lower() == "karate" and is_name(text):
        if folder:
            raise DataError("karate has no files, so --data-path (root=...) does not apply; leave it out")
        return read_karate()
    if folder and path.is_absolute():
        raise DataError("--data-path (root=...) does not apply to an absolute path; leave it out", path)
    path = folder / path if folder else path
    data = read_path(path, job)
    if data is None:
        names = {name.lower(): name for name in ("karate", *PLANETOID_NAMES, "Reddit", *TU_NAMES)}
        close = difflib.get_close_matches(text.lower(), names, 1, 0.7)
        advice = "karate, Cora, CiteSeer, PubMed, Reddit, or tu:NAME for a TU set"
        advice = f"did you mean {names[close[0]]}?" if close else f"the names are {advice}"
        raise DataError(f"no such file or folder, and not a known data set; {advice}", path)
    return data
