"""Recognise the format of a file, a folder or an archive, and call its reader."""

import itertools
import re
from collections.abc import Callable
from pathlib import Path

from .._dataset import DataError, Dataset
from .._io.files import File, as_file, beside, is_parquet_folder, is_zip, list_folder, list_zip
from .._io.graph_files import is_graph_file
from .._io.npy import is_npy
from .._io.spreadsheets import is_spreadsheet
from .._io.text import Text
from .._job import Job
from .._tables.sources import is_typed_table
from . import planetoid, tu
from .adjacency_lists import read_lists, refuse_counts
from .arrays import EDGE_NAMES, read_arrays, read_lone_array, read_reddit
from .edge_list import read_edge_list
from .graph_files import read_network
from .matrix_market import is_matrix_market, read_matrix_market
from .ogb import read_ogb
from .triples import find_parts, read_triples

Reader = Callable[[File, list[File], Job], Dataset]

# A set of several files: the name of any one of them, the reader, and the files that must lie beside it.
# The reader is given the first of those.
_SETS: list[tuple[str, Reader, list[str]]] = [
    (rf"ind\.(?P<set>.+?)\.({'|'.join(planetoid.PARTS)})", planetoid.read_planetoid, [r"\g<0>"]),
    (r"(?P<set>.+)\.feature", planetoid.read_planetoid, [r"ind.\1.graph"]),
    (rf"(?P<set>.+)_({tu.PARTS})\.txt", tu.read_tu, [r"\1_a.txt", r"\1_graph_indicator.txt"]),
    (r"(edge|num-(node|edge)-list)\.csv", read_ogb, ["num-node-list.csv"]),
    (r"reddit_(graph|data)\.npz", read_reddit, ["reddit_graph.npz", "reddit_data.npz"]),
]
_EDGE_ARRAY = re.compile(rf"({'|'.join(EDGE_NAMES)}|(adj_)?indptr)\.npy")
_TABLE = "csv|tsv|txt|parquet|feather|xlsx"
_EDGE_TABLE = re.compile(
    rf"(.*[-_.])?(edges?|edge[-_]?list|links)\.({_TABLE})|.*\.(cites|edges|edgelist|adjlist|mtx)|out\..+"
)
_FEATURE_TABLE = re.compile(rf"(node[-_])?features\.({_TABLE}|npy)")
_LABEL_TABLE = re.compile(rf"((node|graph)[-_])?labels\.({_TABLE}|npy)")
_NOT_DATA = re.compile(r"(readme|licen[cs]e).*|.*\.md")
_FOREIGN = {
    ".xls .ods": "a spreadsheet; save it as .xlsx or CSV",
    ".h5 .hdf5 .mat": "in a binary format that is not read; save it as Parquet, CSV or .npz",
    ".pt .pth .pkl .pickle .gpickle": "a pickle, which could run code and is never loaded; save it as .npz",
    ".tar .tgz .7z .rar .zst": "an archive that is not a zip file; unpack it first",
    ".smi .sdf .mol2": "a list of molecules, which must first become tables of atoms and bonds, as with RDKit",
    ".json .jsonl .xml .html .dot .gv": "not a table; save its edges as CSV",
}
_NESTING = 2


def _read_array_folder(anchor: File, files: list[File], job: Job) -> Dataset:
    source = anchor.archive or anchor.path.parent
    return read_arrays(list(beside(anchor, files).values()), anchor.folder_name(), source, job)


def _find_sets(members: list[File], files: list[File]) -> list[tuple[File, Reader]]:
    """The sets among `files` that these `members` belong to."""
    sets = {}
    for file, (pattern, reader, needed) in itertools.product(members, _SETS):
        if match := re.fullmatch(pattern, file.name.lower()):
            folder = beside(file, files)
            anchor, *others = (folder.get(match.expand(name)) for name in needed)
            if anchor and all(others):
                sets[file.path.parent, reader, match.groupdict().get("set")] = anchor, reader
    return list(sets.values())


def read_path(path: Path, job: Job) -> Dataset | None:
    """Read what lies at the path, or return None if nothing does."""
    if path.is_dir() and not is_parquet_folder(path):
        return _read_files(list_folder(path), path, job)
    if not path.exists():  # It can be the prefix of Planetoid's files.
        names = [f"{path.name}.{part}".lower() for part in planetoid.PARTS]
        parts = [part for part in path.parent.glob("[Ii][Nn][Dd].*") if File(part).name.lower() in names]
        return read_path(parts[0], job) if parts else None
    file = as_file(path)
    is_member = any(re.fullmatch(pattern, file.name.lower()) for pattern, *_ in _SETS)
    files = list_folder(path.parent, 0) if is_member else []
    for anchor, reader in _find_sets([file], files):
        return reader(anchor, files, job)
    return read_file(file, job)


def refuse_foreign(file: File) -> None:
    """Refuse by name a format that would otherwise be misread, or get a puzzling message."""
    for suffixes, cause in _FOREIGN.items():
        if file.suffix in suffixes.split():
            raise DataError(f"is {cause}", file)


def read_file(file: File, job: Job, depth: int = 0) -> Dataset:
    """Read a graph that is all in one file."""
    refuse_foreign(file)
    if is_spreadsheet(file) and job.take("adjacency_lists"):
        return read_lists({0: file}, job)
    if is_typed_table(file):
        return read_edge_list(file, job)
    if is_graph_file(file):
        return read_network(file, job)
    if is_zip(file):
        if depth == _NESTING:
            raise DataError("is an archive nested too deeply; unpack it first", file)
        return _read_files(list_zip(file, job), file, job, depth + 1)
    if file.suffix in (".zip", ".npz"):
        raise DataError("is not a zip archive, as its name says it should be", file)
    if is_npy(file) or file.name.lower().endswith(".npy"):
        return read_lone_array(file, job)
    if is_matrix_market(file):
        return read_matrix_market(file, job)
    if file.suffix in (".graph", ".metis"):
        refuse_counts(Text(file, job), job)
    return read_lists({0: file}, job) if job.take("adjacency_lists") else read_edge_list(file, job)


def _read_files(files: list[File], source: Path | File, job: Job, depth: int = 0) -> Dataset:
    """Read the one data set that a folder or an archive holds."""
    arrays = {file.path.parent: file for file in files if _EDGE_ARRAY.fullmatch(file.name.lower())}
    sets = _find_sets(files, files) + [(file, _read_array_folder) for file in arrays.values()]
    if len(sets) == 1:
        ((anchor, reader),) = sets
        return reader(anchor, files, job)
    if isinstance(source, File) and not sets and files and all(f.name.endswith(".npy") for f in files):
        return read_arrays(files, source.stem, source, job)

    choices = [anchor for anchor, _ in sets]
    if not choices:
        choices = [file for file in files if not _NOT_DATA.fullmatch(file.name.lower())]
        tables = [file for file in choices if _EDGE_TABLE.fullmatch(file.name.lower())]
        if not tables and (parts := find_parts(choices)):
            return read_lists(parts, job) if job.take("adjacency_lists") else read_triples(parts, files, job)
        choices = tables or choices
        if any("relations" in file.path.parts for file in tables):
            raise DataError("holds a graph with several kinds of node and edge, which is not supported", source)
    if len(choices) != 1:
        names = ", ".join(str(file.path) for file in choices[:6]) + ", ..." * (len(choices) > 6)
        cause = f"holds several files that could be the graph; name one: {names}"
        raise DataError(cause if choices else "holds no data files", source)
    (graph,) = choices
    for name, file in beside(graph, files).items():
        if _FEATURE_TABLE.fullmatch(name) or name == f"{graph.stem}.content".lower():
            job.found["features"].append(file)
        if _LABEL_TABLE.fullmatch(name) or name == f"{graph.stem}.content".lower():
            job.found["labels"].append(file)
    return read_file(graph, job, depth)
