"""The command-line options that say how to read data, shared by every command that takes a graph."""

from __future__ import annotations

import argparse
import os
import re
import sys
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from gnnops.data import Dataset


def _size(text: str) -> int:
    match = re.fullmatch(r"(\d+(?:\.\d+)?)\s*([KMGT]?)(?:I?B)?", text.upper())
    if match is None:
        raise argparse.ArgumentTypeError(f"expected a size such as 500M or 16G, found {text!r}")
    return int(float(match[1]) * 1024 ** " KMGT".index(match[2] or " "))


def _names(text: str) -> list[str]:
    return text.split(",")


_SWITCH: dict[str, Any] = {"action": argparse.BooleanOptionalAction}
_FILES: dict[str, Any] = {"action": "append", "metavar": "FILE"}
_LIST: dict[str, Any] = {"action": "extend", "type": _names, "metavar": "COLUMN,..."}
# Each entry is an argument of `load`, its help, and what else argparse needs to know.
_GROUPS: dict[str, dict[str, tuple[str, dict[str, Any]]]] = {
    "data": {
        "features": ("node features: a table with ids, or a .npy file; once for each kind of node", _FILES),
        "labels": ("labels: a table with ids, or a .npy file", {"metavar": "FILE"}),
        "undirected": ("give every connected pair one edge each way (default: if the file says so)", _SWITCH),
        "reverse": ("turn every edge round", _SWITCH),
        "bipartite": ("sources and targets are two kinds of node, each with its own ids", _SWITCH),
        "merge": (
            "the weight of a pair that --undirected finds with several",
            {"choices": ["sum", "mean", "min", "max"]},
        ),
        "split": ("which of the data's splits: a number from 0, or OGB's name", {"metavar": "NAME"}),
        "attributes": ("add a TU set's continuous attributes to its features", _SWITCH),
        "like_pyg": ("read a TU set as PyG does", _SWITCH),
        "names_as_ids": ("take igraph's attribute name as the nodes' ids (default: yes)", _SWITCH),
        "mixed_features": ("keep the text columns and the gaps of feature tables", _SWITCH),
        "label_kind": ("what the labels are", {"choices": ["classes", "numbers", "multilabel"]}),
        "max_bytes": (
            "limit on archives and declared sizes (default 4G)",
            {"type": _size, "metavar": "SIZE"},
        ),
    },
    "layout of tables (found from the file unless given; a column is a name, or a number from 1)": {
        "header": ("whether the edge list's first row holds names", _SWITCH),
        "separator": ("between the edge list's fields: a character, tab or space", {"metavar": "TEXT"}),
        "skip_rows": ("lines to pass over at the top of the edge list", {"type": int, "metavar": "N"}),
        "columns": ("the edge list's two columns of ids", {"type": _names, "metavar": "SOURCE,TARGET"}),
        "weight_column": ("the edge list's weights, or none", {"metavar": "COLUMN"}),
        "type_column": ("the edge list's relations, or none", {"metavar": "COLUMN"}),
        "graph_column": ("the edge list's graph ids, or none", {"metavar": "COLUMN"}),
        "edge_feature_columns": ("the edge list's features", _LIST),
        "matrix": ("whether the table is an adjacency matrix", _SWITCH),
        "adjacency_lists": ("whether each line is a node and all its neighbours", _SWITCH),
        "ids": ("what the ids are", {"choices": ["integer", "text"]}),
        "table_header": ("as --header, for the feature and label tables", _SWITCH),
        "table_separator": ("as --separator, for the feature and label tables", {"metavar": "TEXT"}),
        "table_skip_rows": ("as --skip-rows, for the feature and label tables", {"type": int, "metavar": "N"}),
        "id_column": ("those tables' ids, or none if rows are in node order", {"metavar": "COLUMN"}),
        "feature_columns": ("the columns of features", _LIST),
        "label_column": ("the column of labels, or several", {"metavar": "COLUMN,..."}),
        "graph_feature_columns": ("features in a collection's label table", _LIST),
        "category_columns": ("features that hold categories, such as postcodes", _LIST),
        "missing": ("the word that stands for no label or category", {"metavar": "WORD"}),
        "comments": ("what starts a comment line, or none", {"metavar": "TEXT"}),
        "decimal": ("the decimal mark, a point or a comma", {"choices": [".", ","], "metavar": "MARK"}),
        "encoding": ("such as cp1251 or shift_jis", {"metavar": "NAME"}),
    },
}


def add_data_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the options of `gnnops.data.load`."""
    # `load`'s argument `defaults` has no flag. A command sets it with `set_defaults`.
    parser.set_defaults(defaults=None)
    for title, options in _GROUPS.items():
        group = parser.add_argument_group(title)
        if title == "data":
            group.add_argument(
                "--data-path",
                "--data_path",
                metavar="FOLDER",
                help="where a known data set is looked for and downloaded to (default: the cache)",
            )
        for name, (summary, settings) in options.items():
            group.add_argument("--" + name.replace("_", "-"), default=None, help=summary, **settings)


def given_data_options(args: argparse.Namespace) -> dict[str, Any]:
    """The data options that the user gave, as arguments of `gnnops.data.load`."""
    values = {name: getattr(args, name, None) for options in _GROUPS.values() for name in options}
    values["root"] = getattr(args, "data_path", None)
    return {name: value for name, value in values.items() if value is not None}


def load_from_arguments(
    name_or_path: str, args: argparse.Namespace, *, quiet: bool = False, **defaults: Any
) -> Dataset:
    """Load the data as the parsed options say, or else as `defaults` do. Unless `quiet`, print the reader's notes."""
    from gnnops.data import load

    defaults = {**(getattr(args, "defaults", None) or {}), **defaults}
    data = load(name_or_path, defaults=defaults, **given_data_options(args))
    # Under torchrun every process loads the data, and only the first prints.
    if not quiet and os.environ.get("RANK", "0") == "0":
        for note in data.notes:
            print(f"note: {note}", file=sys.stderr)
    return data
