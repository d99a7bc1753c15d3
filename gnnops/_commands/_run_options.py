"""What `train` and `predict` share: the fanouts option, and finding a run's data again."""

import argparse
import os
from typing import TYPE_CHECKING, Any

from gnnops._commands._data_options import add_data_arguments, load_from_arguments

if TYPE_CHECKING:
    from gnnops.data import Dataset

_EDGE_LAYOUT = ("header", "separator", "skip_rows", "matrix", "adjacency_lists", "comments", "decimal", "encoding")
_MEANING = ("undirected", "reverse", "merge", "attributes", "ids")
_LABELS = {"classify": "classes", "multilabel": "multilabel", "regress": "numbers"}  # each task's `label_kind`


def fanouts(text: str) -> tuple[int, ...]:
    """Parses `25,10`. `all` spares users a leading minus sign, which would read as another option."""
    try:
        return tuple(-1 if part.strip() == "all" else int(part) for part in text.split(","))
    except ValueError:
        raise argparse.ArgumentTypeError(f"expected counts such as 25,10 or all,10, found {text!r}") from None


def _defaults() -> dict[str, Any]:
    parser = argparse.ArgumentParser()
    add_data_arguments(parser)
    return vars(parser.parse_args([]))


def data_source(args: argparse.Namespace, saved: dict[str, Any] | None = None) -> dict[str, Any]:
    """Which data to read, and with which flags. For the data of the checkpoint `saved`, its flags fill the gaps."""
    given = {name: value for name, default in _defaults().items() if (value := getattr(args, name)) != default}
    if not saved:
        return {"data": args.data or "karate"} | given
    earlier = saved.get("notes", {})
    if args.data is not None:
        if portable({"data": args.data} | given)["data"] != earlier.get("data"):
            earlier = {}
        elif "features" in given or "labels" in given:  # the same edges, beside other tables
            earlier = {name: value for name, value in earlier.items() if name in _EDGE_LAYOUT}
        return earlier | {"data": args.data} | given
    if not isinstance(earlier.get("data"), str):
        raise ValueError("the checkpoint does not say where its data came from; give --data")
    return earlier | given


def member_source(args: argparse.Namespace, first: dict[str, Any], saved: dict[str, Any]) -> dict[str, Any]:
    """The data of an ensemble's checkpoint `first`, with the flags under which its member `saved` reads it."""
    source, own = data_source(args, first), saved.get("notes", {})
    if own == first.get("notes", {}) or own.get("data") == portable(source)["data"]:
        return data_source(args, saved)
    inherited = {"bipartite", *(flags_of_meaning(first) if own else _MEANING)}
    return {name: value for name, value in source.items() if name not in inherited or getattr(args, name) is not None}


def reading_for(task: str | None, preprocess: bool | None) -> dict[str, Any]:
    """The `defaults` of `load` that suit a new run."""
    return {"mixed_features": preprocess is not False} | ({"label_kind": _LABELS[task]} if task in _LABELS else {})


def reading_of(saved: dict[str, Any]) -> dict[str, Any]:
    """The `defaults` of `load` under which any data means what the checkpoint's did."""
    flags = flags_of_meaning(saved)
    if "columns" in saved["reading"]:  # the ends' names, which hold in any order of columns where numbers do not
        flags.pop("columns", None)
    reads_edge_values = saved["data"].get("weighted", True) or "edge_features" in saved["fitted"]["widths"]
    # Weights that the model will not read may be merged in any way, so the user is not asked how.
    return ({} if reads_edge_values else {"merge": "max"}) | saved["reading"] | flags


def flags_of_meaning(saved: dict[str, Any]) -> dict[str, Any]:
    """The checkpoint's data flags, without those that name a file or say how one file is laid out."""
    names = [name for name in _defaults() if name in _MEANING or name.endswith(("column", "columns"))]
    return {name: value for name, value in saved.get("notes", {}).items() if name in names}


def load_source(source: dict[str, Any], reading: dict[str, Any]) -> "Dataset":
    return load_from_arguments(source["data"], argparse.Namespace(**_defaults() | source), **reading)


def portable(source: dict[str, Any]) -> dict[str, Any]:
    """The same, with absolute paths, so that the run can be continued from another folder."""
    from gnnops.data._load import is_name

    def absolute(name: str, value: Any) -> Any:
        if name == "features" and isinstance(value, list):
            return [absolute(name, path) for path in value]
        if name in ("features", "labels", "data_path"):
            return os.path.abspath(os.path.expanduser(value))
        if name != "data" or "data_path" in source or is_name(value):  # found from any folder
            return value
        # A Planetoid set is named by its files' prefix.
        return os.path.abspath(value) if os.path.exists(value) or os.path.exists(f"{value}.graph") else value

    return {name: absolute(name, value) for name, value in source.items()}
