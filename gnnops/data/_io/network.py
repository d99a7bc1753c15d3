"""What a graph file holds, once it has been parsed."""

import html
import re
from typing import NamedTuple

Attributes = dict[str, str]


class Edge(NamedTuple):
    source: str
    target: str
    is_directed: bool
    attributes: Attributes


class Network(NamedTuple):
    """The nodes by their ids, and the edges. Of two kinds of node, the first `num_left` are one kind."""

    nodes: dict[str, Attributes]
    edges: list[Edge]
    num_left: int | None = None


def unescape(text: str) -> str:
    """Spell out &amp; and &#233;. Unlike HTML, these formats need the semicolon, so ?a=1&copy=2 stays whole."""
    return re.sub(r"&#?\w+;", lambda entity: html.unescape(entity[0]), text)


def named_by_labels(network: Network) -> Network:
    """GML and Pajek number their nodes. If each has a label of its own, that becomes its id."""
    labels = {node: attributes.get("label", "").strip() for node, attributes in network.nodes.items()}
    if len(set(labels.values()) - {""}) < len(labels):
        return network
    nodes = {attributes.pop("label").strip(): attributes for attributes in network.nodes.values()}
    edges = [edge._replace(source=labels[edge.source], target=labels[edge.target]) for edge in network.edges]
    return Network(nodes, edges, network.num_left)
