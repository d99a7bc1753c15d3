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


def named_by(network: Network, attribute: str) -> Network | None:
    """The network with this attribute as its nodes' ids, or None unless each node has a value of its own."""
    names = {node: attributes.get(attribute, "").strip() for node, attributes in network.nodes.items()}
    if len(set(names.values()) - {""}) < len(names):
        return None
    nodes = {attributes.pop(attribute).strip(): attributes for attributes in network.nodes.values()}
    edges = [edge._replace(source=names[edge.source], target=names[edge.target]) for edge in network.edges]
    return Network(nodes, edges, network.num_left)
