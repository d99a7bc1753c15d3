"""`load`: check the options, find the data, and apply what is common to every format."""

import difflib
import itertools
import numbers
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, get_args, get_origin

import numpy as np

from gnnops._cache_root import cache_root

from ._dataset import DataError, Dataset
from ._download import PLANETOID_NAMES, TU_NAMES, look_up, read_known
from ._edges import MERGES, make_undirected
from ._formats.karate import read_karate
from ._formats.recognise import read_path, refuse_foreign
from ._io.files import File, as_file
from ._job import MAX_BYTES, Job, option
from ._labels import KINDS, convert
from ._tables.join import join

PathLike = str | os.PathLike[str]

_NOT_OPTIONS = ("name_or_path", "features", "labels", "root", "max_bytes", "defaults")
_CHOICES = {"ids": ("integer", "text"), "decimal": (".", ","), "merge": tuple(MERGES), "label_kind": KINDS}
# The options that fix what data means, whatever the layout of its files.
_MEANING = "undirected reverse merge bipartite attributes like_pyg mixed_features label_kind missing names_as_ids"
# What passes for a type of `load`'s signature. A string is no list of columns, and NumPy's integers are integers.
_ACCEPTED: dict[Any, Any] = {Sequence: list | tuple, int: numbers.Integral}


def load(
    name_or_path: PathLike,
    *,
    features: PathLike | Sequence[PathLike] | None = None,
    labels: PathLike | None = None,
    undirected: bool | None = None,
    root: PathLike | None = None,
    reverse: bool | None = None,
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
    table_skip_rows: int | None = None,
    id_column: str | int | None = None,
    feature_columns: Sequence[str | int] | None = None,
    label_column: str | int | Sequence[str | int] | None = None,
    missing: str | None = None,
    comments: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    bipartite: bool | None = None,
    matrix: bool | None = None,
    adjacency_lists: bool | None = None,
    type_column: str | int | None = None,
    graph_column: str | int | None = None,
    edge_feature_columns: Sequence[str | int] | None = None,
    graph_feature_columns: Sequence[str | int] | None = None,
    category_columns: Sequence[str | int] | None = None,
    mixed_features: bool | None = None,
    label_kind: str | None = None,
    like_pyg: bool | None = None,
    names_as_ids: bool | None = None,
    defaults: Mapping[str, Any] | None = None,
) -> Dataset:
    """Read a graph, or a collection of graphs, with its features, labels and split.

    The format and a table's layout are found from the data. An option left at None is worked out where
    that is safe, and otherwise asked for in the error. A column is a name, or a number counted from 1.

    Args:
        name_or_path: a file, folder, zip archive or Planetoid prefix; or karate, Cora, CiteSeer, PubMed,
            Reddit or a TU set's name, in any case (``tu:NAME`` for the less common ones).
        features: a table joined on the nodes' ids, a .npy file (memory-mapped) or a SciPy sparse .npz. A list
            gives one for each kind of node, such as each side of a bipartite graph.
        labels: a table joined on the nodes' ids, or a .npy file.
        undirected: give every connected pair one edge in each direction. None does so if the file says to.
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
        table_skip_rows: as `skip_rows`, for the feature and label tables.
        id_column: those tables' ids, or "none" if their rows are in node order.
        feature_columns: the columns of features.
        label_column: the column of labels, or several.
        missing: the word that stands for no label or category, beside an empty field.
        comments: what starts a comment line, or "none".
        decimal: the decimal mark, "." or ",".
        encoding: of text files.
        bipartite: whether the sources and the targets are two kinds of node, each with ids of its own.
        matrix: whether the table or array is an adjacency matrix.
        adjacency_lists: whether each line is a node and all its neighbours.
        type_column: the edge list's relations, or "none".
        graph_column: the edge list's column that divides it into a collection of graphs, or "none".
        edge_feature_columns: the edge list's columns of features.
        graph_feature_columns: the columns of features in a collection's label table.
        category_columns: the columns of features that hold categories, whatever their values look like.
        mixed_features: keep the text columns of feature tables, as codes, and their gaps, as NaN.
        label_kind: "classes", "numbers" or "multilabel".
        like_pyg: read a TU set as PyG does: no loops, a column for each label in the range, attributes as targets.
        names_as_ids: False keeps the numbers that igraph gives the nodes of a file, and not their names.
        defaults: values for options left at None, which are ignored where they do not apply. Pass another
            `Dataset`'s `options` to read data as that was read.

    Raises:
        DataError: the data is absent, broken, ambiguous or too large, or an option does not apply to it.
    """
    arguments = dict(locals())
    options = {name: value for name, value in arguments.items() if name not in _NOT_OPTIONS}
    _check_arguments(arguments)
    if foreign := sorted(set(defaults or ()) - set(options)):
        raise ValueError(f"defaults must hold options that say how to read, found {foreign[0]!r}")
    _check_arguments({**arguments, **(defaults or {})})
    job = Job(max_bytes, defaults, **options)
    feature_files, label_files = _table_files(features), _table_files(labels)
    data = _read(name_or_path, root, job)
    feature_files, label_files = feature_files or _found("features", job), label_files or _found("labels", job)
    if feature_files or label_files:
        data = join(data, feature_files, next(iter(label_files), None), job)
    data = convert(data, job, labels or name_or_path)
    if job.peek("weight_column") == "none":
        data = replace(data, weight=None)
    if job.take("reverse"):
        data = replace(data, src=data.dst, dst=data.src)
    if job.take("undirected"):
        data = make_undirected(data, job, name_or_path)
    _note_overlap(data, job)
    if unknown := [name for name in category_columns or () if name not in job.categories]:
        raise DataError(f"{option('category_columns')} asks for {unknown[0]!r}, which is no feature", name_or_path)
    job.take("category_columns")
    job.refuse_unused(name_or_path)
    meaning = {name: job.peek(name) for name in _MEANING.split() if job.peek(name) is not None}
    if job.categories:
        meaning["category_columns"] = sorted(map(str, job.categories))
    if len({name for name in job.end_names if name and not name.isdecimal()}) == 2:
        meaning["columns"] = job.end_names
    return replace(data, notes=tuple(job.notes), options=meaning)


def _note_overlap(data: Dataset, job: Job) -> None:
    """Note how many nodes or graphs each two parts of the split share."""
    what = "nodes" if data.node_ptr is None else "graphs"
    parts = zip(("training", "validation", "test"), (data.train, data.val, data.test))
    for (first, ours), (second, theirs) in itertools.combinations(parts, 2):
        if ours is not None and theirs is not None and (shared := len(np.intersect1d(ours, theirs))):
            job.note(f"the split overlaps: {shared:,} of the {len(theirs):,} {second} {what} are {first} {what} too")


def _check_arguments(options: dict[str, Any]) -> None:
    for name, value in options.items():
        declared = load.__annotations__[name]
        kinds = [get_origin(kind) or kind for kind in get_args(declared) or [declared]]
        fits = any(isinstance(value, _ACCEPTED.get(kind, kind)) for kind in kinds)
        if not fits or (isinstance(value, bool) and bool not in kinds):
            raise TypeError(f"{name} must be {declared}, found {type(value).__name__}")
        if isinstance(value, str | list | tuple) and not value and name != "missing":
            raise ValueError(f"{name} must not be empty, found {value!r}")
    for name, choices in _CHOICES.items():
        if options[name] not in (None, *choices):
            raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, found {options[name]!r}")
    for name, least in (("max_bytes", 1), ("skip_rows", 0), ("table_skip_rows", 0)):
        if options[name] is not None and options[name] < least:
            raise ValueError(f"{name} must be {least} or more, found {options[name]}")
    if options["columns"] is not None and len(options["columns"]) != 2:
        raise ValueError(f"columns must name a source and a target, found {options['columns']!r}")
    try:
        "".encode(options["encoding"] or "utf-8")
    except LookupError:
        raise ValueError(f"encoding must be like 'utf-8' or 'cp1251', found {options['encoding']!r}") from None


def _table_files(paths: PathLike | Sequence[PathLike] | None) -> list[File]:
    files = list(dict.fromkeys(map(as_file, [paths] if isinstance(paths, str | os.PathLike) else paths or ())))
    for file in files:
        refuse_foreign(file)
    return files


def _found(role: str, job: Job) -> list[File]:
    """The feature or label file that lay beside the edges in a folder."""
    files = job.found[role]
    if len(files) > 1:
        raise DataError(f"{files[1].name} could also hold the {role}; choose with --{role} ({role}=...)", files[0])
    if files:
        job.note(f"{role} were read from {files[0].path.name}")
    return files


def is_name(text: str) -> bool:
    """Whether `text` is a known name and no path. A run's folder, often named after its data, does not count."""
    path = Path(text)
    taken = path.exists() and not any((path / name).exists() for name in ("latest.pt", "best.pt", "fold-1"))
    return not taken and (text.lower() == "karate" or bool(look_up(text)))


def _read(name_or_path: PathLike, root: PathLike | None, job: Job) -> Dataset:
    """A path that exists comes before a known name, unless `root` says that a name is meant."""
    text, path = os.fspath(name_or_path), Path(name_or_path).expanduser()
    folder = None if root is None else Path(root).expanduser()
    known = look_up(text)
    if known and (folder or is_name(text)):
        return read_known(known, folder or cache_root() / "data", job)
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
