"""Adjacency lists: each line is a node and all its neighbours."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from .._dataset import DataError, Dataset
from .._io.files import File
from .._job import Job, option, quote
from .._tables.delimited import RULE, SPACE
from .._tables.edge_columns import Roles
from .._tables.sources import as_stated
from .._tables.table import Keys, Table
from .edge_list import read_edges

# As in "7: 1 2", "7 -> 1 2" and "7,[1, 2]".
_PUNCTUATION = r'^([^\s:,;]+)(\s*:|\s+->)(\s|$)|["\[\]]'
_BLANK_IN_A_NAME = r"\pL +[\pL\d].*[,;|\t]|[,;|\t].*\pL +[\pL\d]"


def read_lists(files: dict[int, File], name: str, job: Job) -> Dataset:
    """Read one file, or one for each part of the split."""
    table = _Lists(list(files.values()), job)
    heads = Keys.of([pc.list_element(lists, 0) for _, _, lists in table.blocks])
    data = read_edges(table, Roles([0, 1], [], [], [], [], []), name, {0: heads})
    if len(files) == 1:
        return data
    parts = {file: part for part, file in files.items()}
    split = [np.full(_degrees(lists).sum(), parts[file], np.int8) for file, _, lists in table.blocks]
    return replace(data, edge_split=np.concatenate(split))


class _Lists(Table):
    """The edges as two columns. `blocks` are runs of lines: their file, their numbers, and each one's ids."""

    def __init__(self, files: list[File], job: Job) -> None:
        self.file, self.job, self.width, self.sample = files[0], job, 2, [["source", "target"]]
        self.blocks = [block for file in files for block in _read_blocks(file, job)]
        if not any(_degrees(lists).any() for _, _, lists in self.blocks):
            raise DataError(
                f"no line holds a neighbour; if the separator is unusual, see {option('separator')}", self.file
            )

    def pieces(self, columns: Sequence[int]) -> Iterator[list[pa.Array]]:
        for _, _, lists in self.blocks:
            neighbours = pc.list_slice(lists, 1)
            ends = [pc.list_element(lists, 0).take(pc.list_parent_indices(neighbours)), neighbours.flatten()]
            if len(ends[0]):
                yield [ends[column] for column in columns]

    def error(self, cause: str, row: int = 0) -> DataError:
        for file, numbers, lists in self.blocks:
            lines = np.repeat(numbers, _degrees(lists))
            if row < len(lines):
                return DataError(cause, file, lines[row])
            row -= len(lines)
        return DataError(cause, self.file)


def _degrees(lists: pa.Array) -> np.ndarray:
    return pc.list_value_length(lists).to_numpy() - 1


def _read_blocks(file: File, job: Job) -> Iterator[tuple[File, np.ndarray, pa.Array]]:
    stated = as_stated(file, job)
    separator, start = stated.separator, stated.start
    between = r"\s" if separator == SPACE else re.escape(separator) + r"\t" if separator else r"\s,;|"

    def is_list(line: str) -> bool:
        return not stated.is_marked(line) and not RULE.fullmatch(line)

    rows = (row for row in stated.text.lines(start) if is_list(row[1]))
    (line, first), (_, second) = next(rows, (start, "")), next(rows, (start, ""))
    header = job.take("header")
    if header or (header is None and re.search(r"\d", second) and not re.search(r"\d", first)):
        job.note(f"line {line} of {file.name} was taken as its header; see {option('header', False)}")
        start = line + 1
    for line, block in stated.text.blocks(start):
        lines = pa.array([row if is_list(row) else "" for row in block.split("\n")])
        if not separator and (place := pc.index(pc.match_substring_regex(lines, _BLANK_IN_A_NAME), True).as_py()) >= 0:
            cause = f"a blank in {quote(lines[place])} could separate ids or be part of one; give the separator with"
            raise DataError(f"{cause} {option('separator')}: space, tab, comma or another", file, line + place)
        lines = pc.replace_substring_regex(lines, _PUNCTUATION, "\\1\t")
        lines = pc.replace_substring_regex(lines, rf"^[\s{between}]+|[\s{between}]+$", "")
        kept = np.flatnonzero(pc.binary_length(lines))
        yield file, line + kept, pc.split_pattern_regex(lines.take(kept), rf" *[{between}][ {between}]*")
