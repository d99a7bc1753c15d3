"""Pajek's networks.

NetworkX 3.6 and igraph 1.0 both give a file with arcs and edges a single direction: to igraph, an empty *Edges makes
every arc undirected. NetworkX also needs a line for each vertex, which igraph does not write, and misreads *Arcslist.
"""

import itertools
import re

from .._dataset import DataError
from .._job import Job, quote
from .fields import is_missing, is_number, to_float
from .files import File
from .network import Attributes, Edge, Network, named_by, unescape
from .text import Text

_FIELD = re.compile(r'"([^"]*)"|(\S+)')
_RELATION = re.compile(r'\S+\s*:\s*(\d+)\s*(?:"([^"]*)")?')
_NO_WEIGHT = re.compile(r"[A-Za-z]+|\[.*")  # a drawing's keyword, or times such as [1-5]
_SKIPPED = ("permutation", "cluster", "hierarchy")
_SECTIONS = ("network", "vertices", "arcs", "edges", "arcslist", "edgeslist", "matrix", *_SKIPPED)


def is_pajek(file: File) -> bool:
    """Told from the contents, because a plain edge list can be named .net too."""
    start = file.head(1 << 16 if file.suffix in (".net", ".paj") else 512).replace(b"\0", b"")
    return re.search(rb"(?im)(^|\r)\W{0,20}\*vertices\s+\d", start) is not None


def read_pajek(file: File, job: Job) -> Network:
    """The network, with the partitions and vectors of a project file as attributes of its nodes."""
    reader = _Reader()
    for line, text in Text(file, job).lines():
        text = text.strip()
        fields = [unescape(quoted or bare) for quoted, bare in _FIELD.findall(text)]
        try:
            if text.startswith("*"):
                reader.open_section(text, fields[1:])
            elif not text.startswith(("%", "#")):
                reader.add_row(fields)
        except (ValueError, IndexError) as error:
            cause = error if isinstance(error, ValueError) else "a field is missing"
            raise DataError(f"cannot be read as Pajek: {cause}, in {quote(text)}", file, line) from error
    # A vertex needs no line of its own, and takes a few hundred bytes here.
    job.check_unpacked(200 * reader.size, file.size, f"listing {reader.size:,} vertices", file)
    nodes = {str(node): reader.described.get(node, {}) for node in range(1, reader.size + 1)}
    num_left = reader.num_left
    if num_left and not all(int(edge.source) <= num_left < int(edge.target) for edge in reader.edges):
        job.note(f"not all edges of {file.name} run from its first kind of vertex to its second, so all are one kind")
        num_left = None
    network = Network(nodes, reader.edges, num_left)
    return named_by(network, "label") or network


class _Reader:
    """A section opens with a line such as *Arcs, which says what the rows below it are."""

    def __init__(self) -> None:
        self.size, self.edges = 0, list[Edge]()
        self.num_left: int | None = None
        self.described: dict[int, Attributes] = {}
        self._section, self._column, self._relation, self._rows = "", "", dict[str, str](), 0

    def open_section(self, text: str, fields: list[str]) -> None:
        section, self._rows = re.split(r"[\s:]", text[1:].lower())[0], 0
        if section in ("partition", "vector"):
            self._section, self._column = "values", " ".join(fields) or section
        elif section not in _SECTIONS:
            raise ValueError("Pajek has no section of this name")
        elif section != "vertices":
            relation = _RELATION.match(text)
            self._section, self._relation = section, {"relation": relation[2] or relation[1]} if relation else {}
        elif self._section in ("", "network") and not self.size:
            self._section, self.size = section, self._number(fields[0], 2**31 - 1)
            self.num_left = self._number(fields[1], self.size - 1) if fields[1:] and fields[1] != "0" else None
        elif self._section not in ("values", *_SKIPPED):
            raise ValueError("expected one network, found a second")

    def add_row(self, fields: list[str]) -> None:
        self._rows += 1
        if self._section == "vertices":
            place = itertools.takewhile(is_number, fields[2:5])
            self.described[self._number(fields[0])] = dict(zip(["label", *"xyz"], [*fields[1:2], *place]))
        elif self._section == "values":
            self.described.setdefault(self._rows, {})[self._column] = fields[0]
        elif self._section in ("arcs", "edges"):
            if fields[0].endswith(":"):  # as in "2: 1 3", an edge of the second relation
                self._relation = {"relation": fields.pop(0)[:-1]}
            weights = [value for value in fields[2:3] if is_missing(value) or not _NO_WEIGHT.fullmatch(value)]
            self._add_edge(fields[0], fields[1], *weights)
        elif self._section in ("arcslist", "edgeslist"):
            for target in fields[1:]:
                self._add_edge(fields[0], target)
        elif self._section == "matrix":
            if len(fields) != self.size - (self.num_left or 0):
                raise ValueError(f"expected {self.size - (self.num_left or 0):,} entries in a row of the matrix")
            for column, weight in enumerate(fields, 1 + (self.num_left or 0)):
                if to_float(weight, ".") != 0:
                    self._add_edge(str(self._rows), str(column), weight)
        elif not self.size:
            raise ValueError("expected *Vertices and their number first")

    def _add_edge(self, source: str, target: str, *weight: str) -> None:
        ends = [self._number(source), self._number(target)]
        is_directed = not self._section.startswith("edges")
        ends = sorted(ends) if self.num_left and not is_directed else ends
        self.edges.append(Edge(str(ends[0]), str(ends[1]), is_directed, dict(zip(["weight"], weight)) | self._relation))

    def _number(self, field: str, most: int | None = None) -> int:
        most = self.size if most is None else most
        if not field.isdecimal() or not 1 <= int(field) <= most:
            raise ValueError(f"expected a number from 1 to {most:,}")
        return int(field)
