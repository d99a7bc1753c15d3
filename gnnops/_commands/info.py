"""Show this machine's back ends and versions, or summarise a graph."""

from __future__ import annotations

import argparse
from typing import TYPE_CHECKING, Any

from ._data_options import add_data_arguments, given_data_options, load_from_arguments

if TYPE_CHECKING:
    from gnnops.data import Dataset


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the command's arguments."""
    parser.add_argument("path", nargs="?", metavar="PATH", help="a graph's file or folder, or a known name")
    add_data_arguments(parser)


def run(args: argparse.Namespace) -> dict[str, Any]:
    """The summary of the graph, or without one of the machine."""
    if args.path is not None:
        return _summarise(load_from_arguments(args.path, args, quiet=True))
    for name in given_data_options(args):
        flag = "data-path" if name == "root" else name.replace("_", "-")
        raise ValueError(f"--{flag} says how to read a graph, but no PATH was given")
    from gnnops._backends import versions

    return versions.describe()


def describe(result: dict[str, Any]) -> str:
    """The result as aligned lines. What a graph does not have is left out."""
    is_graph = "num_nodes" in result
    rows = [
        (key.replace("_", " "), _show(value))
        for key, value in result.items()
        if key != "notes" and not (is_graph and value is None)
    ]
    rows += [("note", note) for note in result.get("notes", [])]
    width = max(len(key) for key, _ in rows)
    return "\n".join(f"{key:<{width}}  {value}" for key, value in rows)


def _show(value: Any) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, int):
        return f"{value:,}"
    if isinstance(value, list | tuple):
        shown = [str(item) if isinstance(item, int) else _show(item) for item in value[:12]]
        return ", ".join(shown + ["..."] * (len(value) > 12)) or "none"
    text = "none" if value is None else str(value)
    # Names come from the user's files, and must not reach the terminal as escape sequences.
    return text if text.isprintable() else repr(text)


def _summarise(data: Dataset) -> dict[str, Any]:
    import numpy as np

    from gnnops.data._edges import pair_keys, run_starts

    in_degree = np.bincount(data.dst, minlength=data.num_nodes)
    out_degree = np.bincount(data.src, minlength=data.num_nodes)
    forward, backward = pair_keys(data.src, data.dst), pair_keys(data.dst, data.src)
    if data.edge_type is None:
        forward.sort()
        backward.sort()
        is_new, is_symmetric = run_starts(forward), np.array_equal(forward, backward)
    else:
        # An edge repeats, or mirrors, another only if both have the same type.
        there, back = (np.lexsort((data.edge_type, keys)) for keys in (forward, backward))
        is_new = run_starts(forward[there]) | run_starts(data.edge_type[there])
        is_symmetric = np.array_equal([forward[there], data.edge_type[there]], [backward[back], data.edge_type[back]])
    classes = data.labels if data.num_classes is not None else None
    return {
        "name": data.name,
        "num_graphs": data.num_graphs,
        "num_nodes": data.num_nodes,
        "num_edges": data.num_edges,
        "num_types": data.num_types,
        "side_sizes": None if data.num_left is None else [data.num_left, data.num_nodes - data.num_left],
        "max_in_degree": int(in_degree.max(initial=0)),
        "max_out_degree": int(out_degree.max(initial=0)),
        "median_in_degree": float(np.median(in_degree)) if data.num_nodes else None,
        "isolated_nodes": int((in_degree + out_degree == 0).sum()),
        "self_loops": int((data.src == data.dst).sum()),
        "repeated_edges": data.num_edges - int(is_new.sum()),
        "symmetric": bool(is_symmetric),
        "weighted": data.weight is not None,
        "num_features": None if data.features is None else data.features.shape[1],
        "num_edge_features": None if data.edge_features is None else data.edge_features.shape[1],
        "labels": None if data.labels is None else "float targets" if classes is None else "classes",
        "num_classes": data.num_classes,
        "class_names": None if data.class_names is None else list(data.class_names),
        "num_labelled": None if classes is None else int((classes >= 0).sum()),
        **{
            f"num_{name}": None if part is None else len(part)
            for name, part in (("train", data.train), ("val", data.val), ("test", data.test))
        },
        **{
            f"num_{name}_edges": None if data.edge_split is None else int((data.edge_split == part).sum())
            for part, name in enumerate(("train", "val", "test"))
        },
        "notes": list(data.notes),
    }
