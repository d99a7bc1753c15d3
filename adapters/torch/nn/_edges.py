"""One view of the three things that a layer takes as `edge_index`."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gnnops import Graph
from gnnops._migrations.names import stored
from gnnops._structure.topology import Topology

from .. import _internals
from .._edges.contents import remember_for
from .._edges.index import graph_of, graph_of_rows
from .._edges.memos import Memo, memo_of, remember
from .._modes import is_symbolic

Adjacency = Tensor | Graph
Size = tuple[int | None, int | None] | None


class UnsupportedInput(ValueError):
    """A call that PyG's layer accepts and this one refuses."""


class UnsupportedAdjacency(UnsupportedInput, TypeError):
    """An `edge_index` of a type that only PyG may know."""


@stored
class Edges:
    """A layer's edges, with the flow applied.

    Attributes:
        graph: messages go from its sources to its targets.
        memo: keeps results that depend on the edges alone. None where they are traced: nothing may then be
            kept, and no value read on the host.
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


def resolve(
    edge_index: Adjacency, x: Tensor, num_dst: int | None, flow: str, strategy: str = "gar", types: Any = None
) -> Edges:
    """The edges that carry the rows of `x` to `num_dst` targets; None leaves that count to `edge_index`.

    The edges' `types` are only read along with them, which saves a GPU a wait.
    """
    num_src = x.shape[-2]
    flipped = flow == "target_to_source"
    if isinstance(edge_index, Graph):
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
        return _from_index(edge_index, num_src, num_dst, flipped, strategy, types)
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


def shared(
    ends: Any, sizes: tuple[int, int], build: Callable[[bool], Graph], strategy: str, owner: object, types: Any = None
) -> Edges:
    """The edges as the registry knows them; see `graph_of`. Traced ones are built anew."""
    graph = None if torch.compiler.is_compiling() else graph_of(ends, sizes, build, owner, types)
    if graph is None:
        return Edges(build(True), None)
    if strategy != graph.strategy:
        known: Any = graph._structure
        gas = Topology(known.edges, strategy == "gas", known.flipped)
        graph = remember(memo_of(graph), strategy, functools.partial(Graph._of, graph._library, gas))
    return Edges(graph, memo_of(graph))


def _from_index(
    edge_index: Tensor, num_src: int, num_dst: int | None, flipped: bool, strategy: str, types: Any
) -> Edges:
    index = edge_index
    if type(index) is not Tensor and hasattr(index, "sparse_size"):  # PyG's EdgeIndex
        num_dst = index.sparse_size(0 if flipped else 1) if num_dst is None else num_dst
        index = index.as_tensor()  # type: ignore[attr-defined]
    num_dst = num_src if num_dst is None else num_dst
    # The graph is built as the rows lie, so that both flows share one sort.
    sizes = (num_dst, num_src) if flipped else (num_src, num_dst)

    def build(validate: bool) -> Graph:
        return Graph.from_edge_index(index, _sizes(*sizes), strategy=strategy, validate=validate)

    edges = shared(index, sizes, build, strategy, edge_index, types)
    return _reversed(edges) if flipped else edges


def _from_sparse(adj_t: Tensor) -> Edges:
    layout = adj_t.layout
    if layout not in (torch.sparse_coo, torch.sparse_csr, torch.sparse_csc):
        raise ValueError(f"adj_t has layout {layout}; expected sparse COO, CSR or CSC")
    if adj_t.sparse_dim() != 2 or adj_t.dim() != 2 + adj_t.dense_dim():
        raise ValueError(f"adj_t has shape {list(adj_t.shape)}; expected one [targets, sources] matrix")
    traced = torch.compiler.is_compiling() or is_symbolic(adj_t)
    num_dst, num_src = adj_t.shape[:2]
    if layout == torch.sparse_csr:
        graph = graph_of_rows(adj_t.crow_indices(), adj_t.col_indices(), num_src, adj_t)
        return Edges(graph, None if traced else memo_of(graph), adj_t)
    if layout == torch.sparse_csc:
        graph = graph_of_rows(adj_t.ccol_indices(), adj_t.row_indices(), num_dst, adj_t)
        edges = _reversed(Edges(graph, None if traced else memo_of(graph)))
        return Edges(edges.graph, edges.memo, adj_t)
    if not adj_t.is_coalesced():  # entries at one position are one edge, whose weight is their sum
        parts = _internals.coo_indices(adj_t), _internals.coo_values(adj_t)
        lasts = not (traced or adj_t.requires_grad)
        adj_t = remember_for(parts, "coalesced", adj_t.coalesce, memo_of(adj_t)) if lasts else adj_t.coalesce()
    dst, src = _internals.coo_indices(adj_t)

    def build(validate: bool) -> Graph:
        return Graph(src, dst, _sizes(num_src, num_dst), validate=validate)

    edges = shared((src, dst), (num_src, num_dst), build, "gar", adj_t)
    return Edges(edges.graph, edges.memo, adj_t)


def _values(adj_t: Tensor) -> Tensor:
    if torch.compiler.is_compiling():  # Dynamo crashes on a view of a sparse tensor, so it gets a copy
        return torch.compiler.disable(_copied_values)(adj_t)
    return _viewed_values(adj_t)


def _copied_values(adj_t: Tensor) -> Tensor:
    return _viewed_values(adj_t).clone()


def _viewed_values(adj_t: Tensor) -> Tensor:
    is_constant_coo = adj_t.layout == torch.sparse_coo and not adj_t.requires_grad
    return _internals.coo_values(adj_t) if is_constant_coo else adj_t.values()
