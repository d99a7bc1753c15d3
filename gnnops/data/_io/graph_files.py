"""GraphML, GEXF and GML as plain lists of nodes and edges, whose attributes are text.

ElementTree parses the XML, and GML's four kinds of token take one pattern. No graph library reads these files rightly:

- NetworkX 3.6 refuses GEXF 1.0, times of day, a key without a name, GML that is not ASCII, and a repeated edge in GML.
  It reads `weight 1e-05`, as igraph writes it, as a weight of 1.
- igraph 1.0 has no reader for GEXF, refuses Gephi's unquoted ids in GML, and drops the edges of nested GraphML.
- Neither keeps a graph that has edges with a direction and edges without.
"""

import re
from typing import Any
from xml.etree import ElementTree

from .._dataset import DataError
from .._job import Job, option, quote
from .fields import is_number
from .files import File
from .network import Attributes, Edge, Network, named_by, unescape
from .pajek import is_pajek, read_pajek
from .text import Text

_GML_TOKEN = re.compile(r'"[^"]*"|#.*|[\[\]]|[^\s\[\]]+')
# Gephi writes an id bare on a line of its own, even if it has blanks.
_GEPHI = re.compile(r'\s*graph\s*\[\s*Creator "?Gephi')
_BARE_ID = re.compile(r'^( *(?:id|source|target)) ([^"\n]+)$', re.MULTILINE)


def is_graph_file(file: File) -> bool:
    return file.suffix in (".graphml", ".graphmlz", ".gexf", ".gml") or is_pajek(file)


def read_graph_file(file: File, job: Job) -> Network:
    if is_pajek(file):
        return read_pajek(file, job)
    try:
        if file.suffix == ".gml" and b"<graphml" not in file.head():
            return _read_gml("".join(block for _, block in Text(file, job).blocks()), job)
        root = ElementTree.fromstring(b"".join(file.chunks(job)).lstrip())
        # Each version of a format, and each program that writes it, has a namespace of its own, or none.
        for element in root.iter():
            element.tag = element.tag.rpartition("}")[2]
        graph = _only(root.findall("graph"))
        return _read_gexf(graph, job) if root.tag == "gexf" else _read_graphml(root, graph, job)
    except DataError:
        raise
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        cause = f"a node or an edge lacks its {error}" if isinstance(error, KeyError) else error
        raise DataError(f"cannot be read as {file.suffix[1:].upper()}: {cause}", file) from error


def _only(graphs: list[Any]) -> Any:
    if len(graphs) != 1:
        raise ValueError(f"expected one graph, found {len(graphs)}")
    return graphs[0]


def _read_graphml(root: ElementTree.Element, graph: ElementTree.Element, job: Job) -> Network:
    if graph.find(".//hyperedge") is not None:
        raise ValueError("it has hyperedges; make each one a node, with an edge to each of its members")
    keys = root.findall("key")
    names = {key.get("id"): key.get("attr.name") or key.get("id", "") for key in keys}
    defaults: dict[str, Attributes] = {"node": {}, "edge": {}}
    for key in keys:
        for owner, values in defaults.items():
            if key.get("for", "all") in (owner, "all") and (default := key.findtext("default")) is not None:
                values[names[key.get("id")]] = default

    def attributes(element: ElementTree.Element) -> Attributes:
        given = ((data.get("key", ""), "".join(data.itertext()).strip()) for data in element.findall("data"))
        return defaults[element.tag] | {names.get(key, key): value for key, value in given}

    edges = []
    for inner in graph.iter("graph"):  # A node can hold a graph, which has a default direction of its own.
        usual = inner.get("edgedefault", "undirected")
        for edge in inner.findall("edge"):
            stated = edge.get("directed") or edge.get("type") or usual  # Gephi says type.
            is_directed = stated.lower() in ("true", "1", "directed")
            edges.append(Edge(edge.attrib["source"], edge.attrib["target"], is_directed, attributes(edge)))
    nodes = {node.attrib["id"]: attributes(node) for node in graph.iter("node")}
    if names.get("label") == "label":  # Gephi's own key
        return Network(_without_captions(nodes), edges)
    network = Network(nodes, edges)
    return _named_as_in_igraph(network, job) if [*nodes] == [f"n{n}" for n in range(len(nodes))] else network


def _named_as_in_igraph(network: Network, job: Job) -> Network:
    """igraph numbers the nodes as it writes them, and keeps their own ids in the attribute `name`."""
    if job.take("names_as_ids") is False or not (named := named_by(network, "name")):
        return network
    job.note(f"the nodes' attribute 'name' was taken as their id; see {option('names_as_ids', False)}")
    return named


def _without_captions(nodes: dict[str, Attributes]) -> dict[str, Attributes]:
    """A label that no two nodes share is only a caption, and must not pass for their class."""
    labels = [attributes["label"] for attributes in nodes.values() if "label" in attributes]
    for attributes in nodes.values() if len(set(labels)) == len(labels) else ():
        attributes.pop("label", None)
    return nodes


def _read_gexf(graph: ElementTree.Element, job: Job) -> Network:
    names: dict[tuple[str, str], str] = {}
    defaults: dict[str, Attributes] = {"node": {}, "edge": {}}
    for group in graph.findall("attributes"):
        owner = group.get("class", "node")
        for declared in group.findall("attribute"):
            key = declared.get("id", "")
            name = names[owner, key] = key if key == "weight" else declared.get("title") or key  # Gephi's is Weight.
            if (default := declared.findtext("default")) is not None:
                defaults.setdefault(owner, {})[name] = default

    def attributes(element: ElementTree.Element, *own: str) -> Attributes:
        listed = element.findall("attvalues/attvalue")
        keys = [value.get("for") or value.get("id", "") for value in listed]  # GEXF 1.0 says id.
        if len(set(keys)) < len(keys):
            job.note("some attributes change over time, and the last value that each lists was taken")
        given = {names.get((element.tag, key), key): value.get("value", "") for key, value in zip(keys, listed)}
        return defaults[element.tag] | {name: element.attrib[name] for name in own if name in element.attrib} | given

    nodes, edges = {node.attrib["id"]: attributes(node, "label") for node in graph.iter("node")}, []
    for edge in graph.iter("edge"):
        is_directed = edge.get("type", graph.get("defaultedgetype", "")).lower() in ("directed", "dir")
        own = attributes(edge, "weight", "label", "kind", "start", "end", "timestamp")
        edges.append(Edge(edge.attrib["source"], edge.attrib["target"], is_directed, own))
    return Network(_without_captions(nodes), edges)


def _read_gml(text: str, job: Job) -> Network:
    text = _BARE_ID.sub(r'\1 "\2"', text) if _GEPHI.match(text) else text
    graph = _only(_parse_gml(text).get("graph", []))
    graph = graph if isinstance(graph, dict) else {}
    listed = {kind: [_gml_attributes(entry) for entry in graph.get(kind, [])] for kind in ("node", "edge")}
    nodes = {node.pop("id"): node for node in listed["node"]}
    if len(nodes) < len(listed["node"]):
        raise ValueError("two nodes have the same id")
    edges, usual = [], graph.get("directed", ["0"])[0]
    for edge in listed["edge"]:
        if "weight" not in edge and is_number(edge.get("value", "")):  # as Gephi writes a weight
            edge["weight"] = edge.pop("value")
        edges.append(Edge(edge.pop("source"), edge.pop("target"), edge.pop("directed", usual) == "1", edge))
        if unknown := [end for end in edges[-1][:2] if end not in nodes]:
            raise ValueError(f"an edge names the node {quote(unknown[0])}, which is not listed")
    network = Network(nodes, edges)
    return named_by(network, "label") or _named_as_in_igraph(network, job)


def _parse_gml(text: str) -> dict[str, list[Any]]:
    """The values of each key. A value is text or, where it stands in brackets, another such dict."""
    stack: list[dict[str, list[Any]]] = [{}]
    tokens = (token for token in _GML_TOKEN.finditer(text) if not token[0].startswith("#"))
    for key in tokens:
        if key[0] == "]" and len(stack) > 1:
            stack.pop()
            continue
        value = next(tokens, "]")[0]
        if value == "]" or not key[0][0].isalpha():
            line = text.count("\n", 0, key.start()) + 1
            raise ValueError(f"expected a key and its value on line {line}, found {quote(key[0])}")
        entry: Any = {} if value == "[" else unescape(value.strip('"'))
        stack[-1].setdefault(key[0], []).append(entry)
        if value == "[":
            stack.append(entry)
    if len(stack) > 1:
        raise ValueError("it ends before its brackets close")
    return stack[0]


def _gml_attributes(entry: Any) -> Attributes:
    """A key that repeats makes a vector. What stands in further brackets, such as graphics, is left out."""
    plain = {key: values for key, values in dict(entry).items() if isinstance(values[0], str)}
    return {key: values[0] if len(values) == 1 else f"[{', '.join(map(str, values))}]" for key, values in plain.items()}
