"""What every reader returns, and the error that it raises."""

from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from gnnops import Graph

Categories = tuple[tuple[int | str, ...] | None, ...]


class DataError(ValueError):
    """Data that cannot be read as it stands.

    Attributes:
        cause: what is wrong and, where there is one, the option that settles it.
        file: the file or archive member, or None.
        line: the line of that file, counted from 1, or None.
    """

    def __init__(self, cause: str, file: object = None, line: int | None = None) -> None:
        self.cause = cause
        self.file = None if file is None else str(file)
        self.line = None if line is None else int(line)
        super().__init__(self.cause, self.file, self.line)

    def __str__(self) -> str:
        if self.file is None:
            return self.cause
        place = self.file if self.line is None else f"{self.file}, line {self.line}"
        return f"{place}: {self.cause}"


@dataclass(frozen=True, eq=False, repr=False)
class Dataset:
    """One graph, or a collection of graphs, in NumPy arrays.

    Attributes:
        name: the set's name, or its file's.
        src, dst: edge ``e`` runs from node ``src[e]`` to node ``dst[e]``. Readers give int32.
        num_nodes: nodes are numbered from 0 to ``num_nodes - 1``.
        weight: a float for each edge.
        features: a float row for each node: an array, a read-only memory map or a SciPy CSR array.
        labels: for each node, or for each graph of a collection. Classes are int64 from 0, with -1 for
            none; any other target is float.
        class_names: the source's label for each class, or None if that is the class's number.
        train, val, test: the nodes, or the graphs, in each part of the split.
        node_ids: the source's id for each node, or None if that is the node's number. Text of very uneven
            length is an array of Python strings.
        node_ptr, edge_ptr: graph ``g`` of a collection owns nodes ``node_ptr[g]:node_ptr[g + 1]`` and edges
            ``edge_ptr[g]:edge_ptr[g + 1]``. Node numbers run through the whole collection.
        edge_features: a float row for each edge.
        notes: what the reader skipped, merged or assumed, a sentence each.
        feature_names: the name of each column of `features`, or None unless they come from a table with a header.
        feature_categories: for each column of `features`, None if it holds numbers, or else the values that its
            codes 0, 1, ... stand for. None if every column holds numbers.
        from_table: whether `features` are the columns of a user's table, each on its own scale.
        published: whether `features` are as a published set gives them.
        edge_feature_names, edge_feature_categories: the same for `edge_features`.
        graph_features, graph_feature_names, graph_feature_categories: the same for each graph of a collection.
        graph_ids: the source's id for each graph, or None if that is the graph's number.
        label_names: the name of each column of float `labels`, if the source gives them.
        edge_type: each edge's relation, as int32 from 0.
        type_names: the source's name for each relation, or None if that is the relation's number.
        edge_split: each edge's part of the split, as int8: 0 to train, 1 to validate, 2 to test.
        num_left: in a bipartite graph, the nodes below this number are one side and the rest are the other. Each
            side has ids of its own, so `node_ids` may hold a value twice.
        side_names: the names of the two sides' columns.
        options: the arguments of `load`, given or decided, that fix what the data means. Pass them as
            `defaults` to read other data in the same way.
    """

    name: str
    src: np.ndarray
    dst: np.ndarray
    num_nodes: int
    weight: np.ndarray | None = None
    features: Any = None
    labels: np.ndarray | None = None
    class_names: tuple[int | str, ...] | None = None
    train: np.ndarray | None = None
    val: np.ndarray | None = None
    test: np.ndarray | None = None
    node_ids: np.ndarray | None = None
    node_ptr: np.ndarray | None = None
    edge_ptr: np.ndarray | None = None
    edge_features: np.ndarray | None = None
    notes: tuple[str, ...] = ()
    _: KW_ONLY
    feature_names: tuple[str, ...] | None = None
    feature_categories: Categories | None = None
    from_table: bool = False
    published: bool = False
    edge_feature_names: tuple[str, ...] | None = None
    edge_feature_categories: Categories | None = None
    graph_features: np.ndarray | None = None
    graph_feature_names: tuple[str, ...] | None = None
    graph_feature_categories: Categories | None = None
    graph_ids: np.ndarray | None = None
    label_names: tuple[str, ...] | None = None
    edge_type: np.ndarray | None = None
    type_names: tuple[int | str, ...] | None = None
    edge_split: np.ndarray | None = None
    num_left: int | None = None
    side_names: tuple[str, str] | None = None
    options: dict[str, Any] | None = None

    @property
    def num_edges(self) -> int:
        """The number of directed edges."""
        return len(self.src)

    @property
    def num_graphs(self) -> int:
        """The number of graphs: 1 unless this is a collection."""
        return 1 if self.node_ptr is None else len(self.node_ptr) - 1

    @property
    def num_classes(self) -> int | None:
        """The number of classes, or None if there are no labels or they are float targets."""
        if self.labels is None or self.labels.dtype.kind == "f":
            return None
        return int(self.labels.max(initial=-1)) + 1

    @property
    def num_types(self) -> int | None:
        """The number of relations, or None if the edges have no types."""
        if self.edge_type is None:
            return None
        return int(self.edge_type.max(initial=-1)) + 1 if self.type_names is None else len(self.type_names)

    def graph(self) -> Graph:
        """Build a new `gnnops.Graph` from all the edges, their weights and types; of a collection, the union."""
        graph = Graph(self.src, self.dst, self.num_nodes, weight=self.weight)
        return graph if self.edge_type is None else graph.with_types(self.edge_type, self.num_types)

    def __repr__(self) -> str:
        width = None if self.features is None else self.features.shape[1]
        return (
            f"Dataset({self.name!r}, graphs={self.num_graphs}, nodes={self.num_nodes}, "
            f"edges={self.num_edges}, features={width}, classes={self.num_classes})"
        )
