"""Adjacency lists: each line is a node and all its neighbours."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from .._dataset import DataError, Dataset
from .._io.files import File
from .._io.text import Text
from .._job import Job, option, quote
from .._tables.delimited import RULE, SPACE
from .._tables.edge_columns import Roles
from .._tables.sources import Stacked, as_stated
from .._tables.table import Keys, Table
from .edge_list import read_edges

# As in "7: 1 2", "7 -> 1 2", "7,[1, 2]" and "ann,['bob', 'cy']".
_PUNCTUATION = r"""^([^\s:,;]+)(\s*:|\s+->)(\s|$)|\['|', '|'\]|["\[\]]"""
_REMARK = r"\s(#|%|//)(\s.*|$)"
_WEIGHTED = r"^\d+:?[\s,;|]+\d+:\d"  # as in "7 1:0.5 2:0.1"
_EMPTY_FIELD = re.compile(r'("")?[,;\t]')
_BLANK_IN_A_NAME = r"\pL +[\pL\d].*[,;|\t]|[,;|\t].*\pL +[\pL\d]"
# The numbers of nodes and edges, and METIS's code for the weights that follow.
_COUNTS = re.compile(r"\s*([0-9]{1,10})\s+([0-9]{1,10})(\s+[01]{1,3}(\s+[0-9]+)?)?\s*")


def read_lists(files: dict[int, File], job: Job) -> Dataset:
    """Read one file, or one for each part of the split."""
    tables = [_Lists(file, job) for file in files.values()]
    heads = Keys.of([pc.list_element(lists, 0) for table in tables for _, lists in table.blocks])
    stacked = Stacked(dict(zip(files, tables)))
    if len(files) == 1:
        return read_edges(stacked, Roles([0, 1]), files[0].stem, {0: heads})
    return replace(read_edges(stacked, Roles([0, 1]), files[0].folder_name(), {0: heads}), edge_split=stacked.split())


def refuse_counts(text: Text, job: Job) -> None:
    """Ask about a first line that counts the nodes and edges. Below it, METIS lists neighbours without their node."""
    lines = (row for row in text.lines(1 + (job.peek("skip_rows") or 0)) if not row[1].startswith("%"))
    line, first = next(lines, (1, ""))
    if job.peek("header") is False or not (counts := _COUNTS.fullmatch(first)):
        return
    nodes, edges = int(counts[1]), int(counts[2])
    lengths = [len(row.split()) for _, row in itertools.islice(lines, nodes + 1)]
    if not 1 < len(lengths) <= nodes:
        return
    otherwise = f"if this line is a node and its neighbours, pass {option('header', False)}"
    # METIS lists each edge at both ends, perhaps with a weight. If nodes have weights too, no line is empty.
    if sum(lengths) in (2 * edges, 4 * edges) or (counts[3] and len(lengths) == nodes):
        cause = "looks like METIS, which is not read: remove this line and any weights, start each other line with"
        raise DataError(f"{cause} its number from 1, and pass --adjacency-lists; {otherwise}", text.file, line)
    if job.peek("header") is None and sum(lengths) - len(lengths) in (edges, 2 * edges):
        cause = f"if {quote(first)} counts the nodes and edges, pass {option('header', True)}"
        raise DataError(f"{cause}; {otherwise}", text.file, line)


class _Lists(Table):
    """The edges as two columns. `blocks` are runs of lines: their numbers, and each one's ids."""

    def __init__(self, file: File, job: Job) -> None:
        self.file, self.job, self.width, self.sample = file, job, 2, [["source", "target"]]
        self.blocks = list(_read_blocks(file, job))
        if not any(_degrees(lists).any() for _, lists in self.blocks):
            raise DataError(f"no line holds a neighbour; if the separator is unusual, see {option('separator')}", file)

    def pieces(self, columns: Sequence[int]) -> Iterator[list[pa.Array]]:
        for _, lists in self.blocks:
            neighbours = pc.list_slice(lists, 1)
            ends = [pc.list_element(lists, 0).take(pc.list_parent_indices(neighbours)), neighbours.flatten()]
            if len(ends[0]):
                yield [ends[column] for column in columns]

    def error(self, cause: str, row: int = 0) -> DataError:
        lines = np.concatenate([np.repeat(numbers, _degrees(lists)) for numbers, lists in self.blocks])
        return DataError(cause, self.file, lines[row])


def _degrees(lists: pa.Array) -> np.ndarray:
    return pc.list_value_length(lists).to_numpy() - 1


def _first_match(lines: pa.Array, pattern: str) -> int:
    return pc.index(pc.match_substring_regex(lines, pattern), True).as_py()


def _read_blocks(file: File, job: Job) -> Iterator[tuple[np.ndarray, pa.Array]]:
    stated = as_stated(file, job)
    refuse_counts(stated.text, job)
    separator, start = stated.separator, stated.start
    between = r"\s" if separator == SPACE else re.escape(separator) + r"\t" if separator else r"\s,;|"

    def is_list(line: str) -> bool:
        return not stated.is_marked(line) and not RULE.fullmatch(line)

    rows = (row for row in stated.text.lines(start) if is_list(row[1]))
    (line, first), (_, second) = next(rows, (start, "")), next(rows, (start, ""))
    # A data frame writes its index under no name.
    has_index = bool(_EMPTY_FIELD.match(first) and not _EMPTY_FIELD.match(second))
    header = job.take("header")
    if header is None:
        header = has_index or (re.search(r"[\d[]", second) and not re.search(r"[\d[]", first))
    if header:
        job.note(f"line {line} of {file.name} was taken as its header; see {option('header', False)}")
        start = line + 1
    for line, block in stated.text.blocks(start):
        lines = pa.array([row if is_list(row) else "" for row in block.split("\n")])
        lines = pc.replace_substring_regex(lines, _REMARK, "") if job.peek("comments") is None else lines
        if not separator and (place := _first_match(lines, _BLANK_IN_A_NAME)) >= 0:
            cause = f"a blank in {quote(lines[place])} could separate ids or be part of one; give the separator with"
            raise DataError(f"{cause} {option('separator')}: space, tab, comma or another", file, line + place)
        if job.peek("ids") is None and ":" in block and (place := _first_match(lines, _WEIGHTED)) >= 0:
            cause = f"{quote(lines[place])} seems to hold weights, which need a row for each edge; if these are ids,"
            raise DataError(f"{cause} pass {option('ids', 'text')}", file, line + place)
        lines = pc.replace_substring_regex(lines, r"^[^,;\t]*", "") if header and has_index else lines
        lines = pc.replace_substring_regex(lines, _PUNCTUATION, "\\1\t")
        lines = pc.replace_substring_regex(lines, rf"^[\s{between}]+|[\s{between}]+$", "")
        kept = np.flatnonzero(pc.binary_length(lines))
        yield line + kept, pc.split_pattern_regex(lines.take(kept), rf" *[{between}][ {between}]*")
