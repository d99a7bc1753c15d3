"""GraphML, GEXF and GML, which NetworkX parses."""

from __future__ import annotations

import io
import warnings
from typing import Any

from .._dataset import DataError
from .._job import Job
from .files import File
from .text import Text


def is_graph_file(file: File) -> bool:
    return file.suffix in (".graphml", ".gexf", ".gml")


def read_graph_file(file: File, job: Job) -> Any:
    """A NetworkX graph, whose nodes are the file's ids."""
    try:
        import networkx
    except ImportError as error:
        raise ImportError(f"reading a {file.suffix} file needs networkx: pip install networkx") from error

    is_gml = file.suffix == ".gml"
    lines = [line for _, line in Text(file, job).lines()] if is_gml else []
    stream = io.BytesIO(b"" if is_gml else b"".join(file.chunks(job)))
    try:
        with warnings.catch_warnings(action="ignore"):
            if not is_gml:
                return (networkx.read_graphml if file.suffix == ".graphml" else networkx.read_gexf)(stream)
            graph = networkx.parse_gml(lines, label="id")
    except Exception as error:  # NetworkX lets its parsers' errors through.
        raise DataError(f"cannot be read as {file.suffix[1:].upper()}: {error}", file) from error
    # GML numbers its nodes, and keeps their names as labels.
    names = networkx.get_node_attributes(graph, "label")
    if len(set(map(str, names.values()))) < len(graph):
        return graph
    return networkx.relabel_nodes(graph, {node: str(graph.nodes[node].pop("label")) for node in names})
