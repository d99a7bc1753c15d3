"""GraphML, GEXF and GML. The edges and their attributes are read as a table."""

from __future__ import annotations

from dataclasses import replace

import pyarrow as pa

from .._dataset import DataError, Dataset
from .._io.files import File
from .._io.graph_files import read_graph_file
from .._job import Job, quote
from .._tables.edge_columns import choose_roles
from .._tables.sources import from_records
from .._tables.table import Keys
from .edge_list import read_edges


def read_networkx_file(file: File, job: Job) -> Dataset:
    """Read the graph with its isolated nodes. Its nodes' attributes are read if it is given as a table too."""
    graph = read_graph_file(file, job)
    if not graph.is_directed():
        job.switch_on("undirected", f"{file.name} says that its edges have no direction")
    edges = list(graph.edges(data=True))
    if not edges:
        raise DataError("holds no edges", file)
    is_weighted = any("weight" in attributes for *_, attributes in edges)
    if is_weighted and (count := sum("weight" not in attributes for *_, attributes in edges)):
        job.note(f"{count:,} edges have no weight, and were given 1")
    start = {"weight": 1} if is_weighted else {}
    table = from_records(file, job, ["source", "target"], ((ends, {**start, **more}) for *ends, more in edges))
    if names := dict.fromkeys(quote(name) for _, attributes in graph.nodes(data=True) for name in attributes):
        job.note(f"nodes have the attributes {', '.join(list(names)[:8])}; give this file as --features or --labels")
    nodes = Keys.of([pa.array([str(node).strip() for node in graph])])
    return read_edges(table, replace(choose_roles(table, ends=[0, 1]), graph=[]), file.stem, nodes)
