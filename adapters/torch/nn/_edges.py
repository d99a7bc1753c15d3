"""One view of the three things that a layer takes as `edge_index`."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from gnnops import Graph

from .._cache import Memo, capturing, memo_of, memo_of_tensor, remember, unwrapped
from .._modes import is_symbolic

Adjacency = Tensor | Graph
Size = tuple[int | None, int | None] | None


class UnsupportedInput(ValueError):
    """A call that PyG's layer accepts and this one refuses."""


class UnsupportedAdjacency(UnsupportedInput, TypeError):
    """An `edge_index` of a type that only PyG may know."""


class Edges:
    """A layer's edges, with the flow applied.

    Attributes:
        graph: messages go from its sources to its targets.
        memo: keeps results that depend on the edges alone. None where they are traced or may
            change between replays: nothing may then be kept, and no value read on the host.
        adj_t: the sparse matrix that the edges came from, if any.
    """

    def __init__(self, graph: Graph, memo: Memo | None, adj_t: Tensor | None = None) -> None:
        self.graph = graph
        self.memo = memo
        self.adj_t = adj_t

    def __reduce__(self) -> tuple[Any, ...]:
        return Edges, (self.graph, {})  # a memo holds weak references, and is soon refilled

    def ends(self) -> tuple[Tensor, Tensor]:
        """Each edge's source and target, as int64."""
        return as_tensor(self.graph.src).long(), as_tensor(self.graph.dst).long()

    def weights(self, edge_weight: Tensor | None) -> Tensor | None:
        """One weight per edge, from the argument or from `adj_t`; None leaves a `Graph`'s own in force."""
        if self.adj_t is not None:
            if edge_weight is not None:
                raise UnsupportedInput("got edge_weight beside a sparse adj_t; expected it as adj_t's values")
            edge_weight = _values(self.adj_t)
        if edge_weight is None:
            return None
        count = self.graph.num_edges
        if not isinstance(edge_weight, Tensor):
            raise TypeError(f"edge_weight is a {type(edge_weight).__name__}; expected a tensor")
        if edge_weight.numel() != count:
            raise UnsupportedInput(f"edge_weight has shape {list(edge_weight.shape)}; expected [{count}]")
        return edge_weight if edge_weight.dim() == 1 else edge_weight.reshape(count)

    def features(self, edge_attr: Tensor | None) -> Tensor | None:
        """`[..., E, D]` edge features, from the argument or from an `adj_t` whose values are vectors."""
        if edge_attr is None:
            return _values(self.adj_t) if self.adj_t is not None and self.adj_t.dense_dim() else None
        if not isinstance(edge_attr, Tensor):
            raise TypeError(f"edge_attr is a {type(edge_attr).__name__}; expected a tensor")
        rows = edge_attr.unsqueeze(1) if edge_attr.dim() == 1 else edge_attr
        if rows.dim() < 2 or rows.shape[-2] != self.graph.num_edges:
            raise UnsupportedInput(
                f"edge_attr has shape {list(edge_attr.shape)}; expected [{self.graph.num_edges}, features]"
            )
        return rows

    def with_loops(self, count: int) -> "Edges":
        """These edges followed by a loop at each of the first `count` nodes.

        The loops already listed keep their places but point out of range, so the graph drops them
        and no size depends on the data.
        """

        def make() -> Edges:
            src, dst = self.ends()
            nodes = torch.arange(count, device=src.device)
            dst = torch.cat([torch.where(src == dst, -1, dst), nodes])
            sizes = _sizes(self.graph.num_src, self.graph.num_dst)
            graph = Graph(torch.cat([src, nodes]), dst, sizes, strategy=self.graph.strategy, validate=False)
            return Edges(graph, None if self.memo is None else {})

        return remember(self.memo, ("loops", count) if self.memo is not None else None, make)


def as_tensor(array: Any) -> Tensor:
    """A `Graph`'s array as a tensor, whichever library the graph was built from."""
    if isinstance(array, Tensor):
        return array
    return torch.tensor(array) if isinstance(array, np.ndarray) else torch.from_dlpack(array)


def resolve(edge_index: Adjacency, x: Tensor, num_dst: int | None, flow: str, strategy: str = "gar") -> Edges:
    """The edges that carry the rows of `x` to `num_dst` targets; None leaves that count to `edge_index`."""
    num_src = x.shape[-2]
    flipped = flow == "target_to_source"
    if isinstance(edge_index, Graph):
        # A graph never changes, so even a capture may use what earlier calls worked out.
        traced = torch.compiler.is_compiling() or is_symbolic(x)
        edges = Edges(edge_index, None if traced else memo_of(edge_index))
        edges = _reversed(edges) if flipped else edges
    elif not isinstance(edge_index, Tensor):
        raise UnsupportedAdjacency(
            f"edge_index is a {type(edge_index).__name__}; "
            "expected a [2, E] tensor, a torch.sparse matrix or a gnnops.Graph"
        )
    elif edge_index.layout != torch.strided:
        if flipped:
            raise ValueError("flow is 'target_to_source' with a sparse adj_t; expected its transpose instead")
        edges = _from_sparse(edge_index)
    else:
        return _from_index(edge_index, num_src, num_dst, flipped, strategy)
    graph = edges.graph
    if graph.num_src != num_src or (num_dst is not None and graph.num_dst != num_dst):
        raise ValueError(
            f"edge_index joins {graph.num_src} sources to {graph.num_dst} targets; "
            f"expected {num_src} and {graph.num_dst if num_dst is None else num_dst}, as in x"
        )
    return edges


def _sizes(num_src: int, num_dst: int) -> int | tuple[int, int]:
    return num_src if num_src == num_dst else (num_src, num_dst)


def _reversed(edges: Edges) -> Edges:
    memo = edges.memo
    return remember(memo, "reversed", lambda: Edges(edges.graph.reverse(), None if memo is None else {}))


def _from_index(edge_index: Tensor, num_src: int, num_dst: int | None, flipped: bool, strategy: str) -> Edges:
    index = edge_index
    if type(index) is not Tensor and hasattr(index, "sparse_size"):  # PyG's EdgeIndex
        num_dst = index.sparse_size(0 if flipped else 1) if num_dst is None else num_dst
        index = index.as_tensor()  # type: ignore[attr-defined]
    num_dst = num_src if num_dst is None else num_dst
    # The graph is built as the rows lie, so that both flows share one sort.
    sizes = _sizes(num_dst, num_src) if flipped else _sizes(num_src, num_dst)
    if torch.compiler.is_compiling():
        edges = Edges(Graph.from_edge_index(index, sizes, strategy=strategy), None)
    elif capturing():
        # A replay may find other edges in the same tensor, so the sort is part of the recording.
        edges = Edges(Graph.from_edge_index(index, sizes, strategy=strategy, validate=False), None)
    elif (plain := unwrapped(index)) is None:
        edges = Edges(Graph.from_edge_index(index, sizes, strategy=strategy), None)
    else:
        memo = memo_of_tensor(plain if index is edge_index else edge_index, (plain,))
        edges = remember(
            memo, (sizes, strategy), lambda: Edges(Graph.from_edge_index(plain, sizes, strategy=strategy), {})
        )
    return _reversed(edges) if flipped else edges


def _from_sparse(adj_t: Tensor) -> Edges:
    layout = adj_t.layout
    if layout not in (torch.sparse_coo, torch.sparse_csr, torch.sparse_csc):
        raise ValueError(f"adj_t has layout {layout}; expected sparse COO, CSR or CSC")
    if adj_t.sparse_dim() != 2 or adj_t.dim() != 2 + adj_t.dense_dim():
        raise ValueError(f"adj_t has shape {list(adj_t.shape)}; expected one [targets, sources] matrix")
    traced = torch.compiler.is_compiling() or capturing() or is_symbolic(adj_t)
    if layout == torch.sparse_coo and not adj_t.is_coalesced():
        # Entries at one position are one edge, whose weight is their sum.
        lasts = not (traced or adj_t.requires_grad)
        memo = memo_of_tensor(adj_t, (adj_t._indices(), adj_t._values())) if lasts else None
        adj_t = remember(memo, "coalesced", adj_t.coalesce)
    num_dst, num_src = adj_t.shape[:2]
    indices = _indices(adj_t)

    def build(validate: bool) -> Graph:
        if layout == torch.sparse_csr:
            return Graph.from_csr(indices[0], indices[1], num_src, validate=validate)
        if layout == torch.sparse_csc:
            return Graph.from_csr(indices[0], indices[1], num_dst, validate=validate).reverse()
        return Graph(indices[0][1], indices[0][0], _sizes(num_src, num_dst), validate=validate)

    if traced:
        return Edges(build(False), None, adj_t)
    edges = remember(memo_of_tensor(adj_t, indices), (num_src, num_dst), lambda: Edges(build(True), {}))
    return Edges(edges.graph, edges.memo, adj_t)


def _indices(adj_t: Tensor) -> tuple[Tensor, ...]:
    if adj_t.layout == torch.sparse_csr:
        return adj_t.crow_indices(), adj_t.col_indices()
    if adj_t.layout == torch.sparse_csc:
        return adj_t.ccol_indices(), adj_t.row_indices()
    return (adj_t._indices(),)


def _values(adj_t: Tensor) -> Tensor:
    if torch.compiler.is_compiling():  # Dynamo crashes on a view of a sparse tensor, so it gets a copy
        return torch.compiler.disable(_copied_values)(adj_t)
    return _viewed_values(adj_t)


def _copied_values(adj_t: Tensor) -> Tensor:
    return _viewed_values(adj_t).clone()


def _viewed_values(adj_t: Tensor) -> Tensor:
    return adj_t._values() if adj_t.layout == torch.sparse_coo and not adj_t.requires_grad else adj_t.values()
