"""GraphML, GEXF, GML and Pajek. The edges and their attributes are read as a table."""

from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from .._dataset import DataError, Dataset
from .._io.fields import to_integer
from .._io.files import File
from .._io.graph_files import read_graph_file
from .._io.network import Edge, Network
from .._job import Job, option, quote
from .._tables.edge_columns import choose_roles
from .._tables.sources import from_records
from .._tables.table import Keys
from .edge_list import read_edges

_COLUMNS = ["source", "target", "(direction)"]


def read_network(file: File, job: Job) -> Dataset:
    """Read the graph with its isolated nodes. Its nodes' attributes are read if it is given as a table too."""
    network = read_graph_file(file, job)
    edges, nodes = _by_source(network), [node.strip() for node in network.nodes]
    if not edges:
        raise DataError("holds no edges", file)
    if names := dict.fromkeys(quote(name) for attributes in network.nodes.values() for name in attributes):
        job.note(f"nodes have the attributes {', '.join(list(names)[:8])}; give this file as --features or --labels")
    if network.num_left:
        job.switch_on("bipartite", f"{file.name} has two kinds of vertex")
    elif job.peek("bipartite"):
        raise DataError(f"{option('bipartite')} does not apply to a file that lists its nodes as one kind", file)
    if None in map(to_integer, nodes):  # The file lists each node, so a word among numbers is no mistake.
        job.set_default("ids", "text")
    rows = (([*edge[:2], "directed" if edge.is_directed else "undirected"], edge.attributes) for edge in edges)
    table = from_records(file, job, _COLUMNS, rows)
    sides = [nodes[: network.num_left], nodes[network.num_left or len(nodes) :]]
    lone = {side: Keys.of([pc.utf8_normalize(pa.array(ids), "NFC")]) for side, ids in enumerate(sides) if ids}
    roles = replace(choose_roles(table, ends=[0, 1]), graph=[], direction=[2], may_lack_weights=True)
    return read_edges(table, roles, file.stem, lone)


def _by_source(network: Network) -> list[Edge]:
    """The edges in the order of the listed sources, with the repeats of a pair side by side."""
    groups: dict[str, dict[str, list[Edge]]] = {node: {} for node in network.nodes}
    for edge in network.edges:
        groups.setdefault(edge.source, {}).setdefault(edge.target, []).append(edge)
    return [edge for targets in groups.values() for repeats in targets.values() for edge in repeats]
