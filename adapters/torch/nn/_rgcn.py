"""The relational graph convolution."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.nn import Parameter

import gnnops
from gnnops._backends.cuda import policy
from gnnops._graph.types import types_of
from gnnops._runtime.adapters import library_of

from .. import _device, _maps, _modes
from .._compile.sizes import is_known
from .._compile.traced import Traced
from .._edges.contents import is_constant, remember_for
from .._edges.index import index_of
from .._edges.memos import memo_of, recorded, remember
from ._base import REDUCTIONS, Channels, Conv, channel_pair, check_positive, dense
from ._edges import Adjacency, Edges, UnsupportedInput, resolve
from ._featureless import reduce_embeddings

Nodes = Tensor | tuple[Tensor | None, Tensor] | None

#: Measured on two cores. A row for every target and relation is as fast as `rgcn` if that keeps this share of the rows.
_LEAST_FILLED = 0.5


class RGCNConv(Conv):
    """`sum over relations r of (mean of r's neighbours) @ weight[r] + x @ root + bias`, as PyG's `RGCNConv`.

    Args:
        in_channels: width of the input, or a (sources, targets) pair. For featureless nodes, their number.
        out_channels: width of the result.
        num_relations: the number of edge types.
        num_bases: make each relation's matrix a learned combination of this many shared ones.
        num_blocks: make each relation's matrix block diagonal, with this many blocks.
        aggr: sum, mean, max or min, within each relation.
        root_weight: add the term for the node itself.
        is_sorted: PyG's hint that edges come in order of type. Any order is equally fast here.
        bias: learn an additive bias.
        **kwargs: `flow`.
    """

    _node_dim = 0

    weight: Parameter
    comp: Parameter | None
    root: Parameter | None
    bias: Parameter | None

    def __init__(
        self,
        in_channels: Channels,
        out_channels: int,
        num_relations: int,
        num_bases: int | None = None,
        num_blocks: int | None = None,
        aggr: str = "mean",
        root_weight: bool = True,
        is_sorted: bool = False,
        bias: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(aggr, **kwargs)
        src_channels, dst_channels = channel_pair(in_channels)
        check_positive(
            in_channels=min(src_channels, dst_channels), out_channels=out_channels, num_relations=num_relations
        )
        self.in_channels, self.in_channels_l, self.out_channels = in_channels, src_channels, out_channels
        self.num_relations, self.num_bases, self.num_blocks = num_relations, num_bases, num_blocks
        self.is_sorted = is_sorted

        shapes = {
            "weight": self._weight_shape(),
            "comp": None if num_bases is None else (num_relations, num_bases),
            "root": (dst_channels, out_channels) if root_weight else None,
            "bias": (out_channels,) if bias else None,
        }
        for name, shape in shapes.items():
            self.register_parameter(name, None if shape is None else Parameter(torch.empty(shape)))
        self.reset_parameters()

    @property
    def _least_edges(self) -> int:  # type: ignore[override]
        """PyG pays for each relation. From four on, that outweighs making a plan, even for a few edges."""
        return Conv._least_edges if self.num_relations < 4 else 0

    def _unfused_work(self, width: int) -> int:
        if self.num_relations >= policy.MANY_RELATIONS:
            return policy.PAST_ANY_LIMIT
        return super()._unfused_work(self.in_channels_l)

    def _weight_shape(self) -> tuple[int, ...]:
        depth, width, bases, blocks = self.in_channels_l, self.out_channels, self.num_bases, self.num_blocks
        if bases is not None and blocks is not None:
            raise ValueError(f"num_bases is {bases} and num_blocks is {blocks}; expected at most one of them")
        if bases is not None:
            check_positive(num_bases=bases)
            return bases, depth, width
        if blocks is None:
            return self.num_relations, depth, width
        check_positive(num_blocks=blocks)
        if depth % blocks or width % blocks:
            raise ValueError(f"num_blocks is {blocks}; expected a divisor of both widths, {depth} and {width}")
        return self.num_relations, blocks, depth // blocks, width // blocks

    def reset_parameters(self) -> None:
        """Draws new parameters: Glorot's uniform distribution for each matrix, and a bias of 0."""
        for matrices in (self.weight, self.comp, self.root):
            if matrices is not None:
                bound = math.sqrt(6 / sum(matrices.shape[-2:]))
                torch.nn.init.uniform_(matrices, -bound, bound)
        if self.bias is not None:
            torch.nn.init.zeros_(self.bias)

    def forward(self, x: Nodes, edge_index: Adjacency, edge_type: Tensor | None = None) -> Tensor:
        """Maps `[N, in_channels]`, or a (sources, targets) pair, to `[N, out_channels]`.

        For featureless nodes, `x` holds their numbers, or is None for all of them in order. `edge_type` may be
        left out if `edge_index` is a typed `Graph`.
        """
        x_src, x_dst, all_in_order = self._nodes(x)
        rows = x_src if x_src.is_floating_point() else x_src.unsqueeze(1)
        edges = self._typed(resolve(edge_index, rows, x_dst.shape[0], self.flow, types=edge_type), edge_type)

        if x_src.is_floating_point():
            out = self._reduce_and_map(edges, dense(x_src))
        else:
            tables = self.weight if all_in_order else self._embeddings(x_src)
            out = reduce_embeddings(edges, tables, self.comp, REDUCTIONS[self.aggr])
        if not isinstance(self, FastRGCNConv):
            out = self._widened(out, torch.get_default_dtype())  # PyG adds the relations to zeros of that type
        if self.root is not None:
            out = out + (_maps.linear(x_dst, self.root.T) if x_dst.is_floating_point() else self.root[x_dst])
        return out if self.bias is None else out + self.bias

    def _nodes(self, nodes: Any) -> tuple[Tensor, Tensor, bool]:
        """The sources' and the targets' features or numbers, and whether the sources were left out."""
        given, x_dst = nodes if isinstance(nodes, (tuple, list)) and len(nodes) == 2 else (nodes, nodes)
        x_src = torch.arange(self.in_channels_l, device=self.weight.device) if given is None else given
        x_dst = x_src if nodes is None else x_dst
        for x in (x_src, x_dst):
            if not isinstance(x, Tensor):
                raise TypeError(f"x is or holds a {type(x).__name__}; expected a tensor or a (sources, targets) pair")
            if x.dim() != (2 if x.is_floating_point() else 1):
                raise UnsupportedInput(
                    f"x has shape {list(x.shape)} and type {x.dtype}; expected features [nodes, width] in floating "
                    "point, or node numbers [nodes]"
                )
        if x_src.is_floating_point() != x_dst.is_floating_point():
            raise UnsupportedInput("x holds features and node numbers; expected one kind for sources and targets")
        if not x_src.is_floating_point() and self.num_blocks is not None:
            raise ValueError(f"num_blocks is {self.num_blocks} with featureless nodes; expected features in x")
        return x_src, x_dst, given is None

    def _typed(self, edges: Edges, edge_type: Tensor | None) -> Edges:
        graph, memo, count = edges.graph, edges.memo, self.num_relations
        if edges.adj_t is not None:
            raise UnsupportedInput(
                "edge_index is a sparse matrix, which merges edges of different types; expected [2, E]"
            )
        if edge_type is None:
            if graph.num_types != count:
                found = "no types" if graph.num_types is None else f"num_types = {graph.num_types}"
                raise ValueError(
                    f"edge_type is None, and edge_index has {found}; expected edge_type, or a Graph with "
                    f"num_types = {count}"
                )
            return edges
        if not isinstance(edge_type, Tensor):
            raise TypeError(f"edge_type is a {type(edge_type).__name__}; expected a tensor")
        if edge_type.is_floating_point() or edge_type.dtype == torch.bool:
            raise UnsupportedInput(f"edge_type has type {edge_type.dtype}; expected integers")
        if memo is None or not is_constant(edge_type):
            return Edges(graph.with_types(edge_type, count), None)
        typed = remember_for([edge_type], ("types", count), lambda: _with_types(graph, edge_type, count), memo)
        return Edges(typed, memo_of(typed))

    def _reduce_and_map(self, edges: Edges, x: Tensor) -> Tensor:
        graph, matrices, reduce = edges.graph, self._matrices(), REDUCTIONS[self.aggr]
        to_pairs = self._to_pairs(edges, x) if matrices.shape[1:-1] == x.shape[1:] else None
        if to_pairs is None:
            return gnnops.rgcn(graph, x, matrices, reduce=reduce)
        rows = gnnops.spmm(to_pairs, x, reduce=reduce)
        return _maps.linear(rows.reshape(graph.num_dst, self.num_relations * x.shape[1]), matrices.flatten(0, 1).T)

    def _to_pairs(self, edges: Edges, x: Tensor) -> gnnops.Graph | None:
        """The edges to a row for every pair of a target and a relation, even an empty one; None leaves `rgcn` to it."""
        graph = edges.graph
        if edges.memo is None:
            is_compiled = _modes.is_only_compiled() and x.is_cpu and graph.device == "cpu"
            return _compiled_pairs(graph) if is_compiled and self._has_same_result_on_host(x) else None
        if graph.device != _device.name_of(x.device) or not (_device.is_on_gpu(x) or self._has_same_result_on_host(x)):
            return None
        return remember(edges.memo, "to pairs", lambda: _known_pairs(graph, x))

    def _has_same_result_on_host(self, x: Tensor) -> bool:
        if isinstance(self, FastRGCNConv):  # PyG's multiplies no empty row, so it spreads no NaN through one
            return False
        return x.dtype == self.weight.dtype and x.element_size() > 2  # `rgcn` rounds halves only once

    def _matrices(self) -> Tensor:
        if self.comp is None:
            return self.weight
        return torch.unflatten(self.comp @ self.weight.flatten(1), 1, self.weight.shape[1:])

    def _embeddings(self, nodes: Tensor) -> Tensor:
        """The rows of `weight` that featureless sources stand for."""
        return self.weight[:, nodes]

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.in_channels}, {self.out_channels}, num_relations={self.num_relations})"


class FastRGCNConv(RGCNConv):
    """PyG's `FastRGCNConv`. It is `RGCNConv` with a sum or a mean."""

    _reductions = ("sum", "mean")

    @property
    def _least_edges(self) -> int:  # type: ignore[override]
        """PyG copies a matrix for each edge. From half a million entries on, that outweighs making a plan."""
        return min(2**19 // (self.in_channels_l * self.out_channels), Conv._least_edges)

    def _unfused_work(self, width: int) -> int:
        return self.in_channels_l * self.out_channels + policy.EDGE_ELEMENTS

    def _embeddings(self, nodes: Tensor) -> Tensor:
        """PyG's layer picks a source's row by its position, whatever number `x` holds there."""
        return self.weight[:, : len(nodes)]


def _known_pairs(graph: gnnops.Graph, x: Tensor) -> gnnops.Graph | None:
    """The same edges, with the target `dst * num_types + type`. None if `rgcn`, which skips empty rows, is faster."""
    types, xp, is_on_gpu = types_of(graph, "RGCNConv"), library_of(x), _device.is_on_gpu(x)
    nodes = graph.num_dst if is_on_gpu else max(graph.num_src, graph.num_dst)
    if not policy.has_row_for_every_relation(graph.num_edges, nodes, types.count):
        return None
    (src, dst), edge_type = graph._structure.ends(xp), types.on(xp)
    if not is_on_gpu:
        if not graph._structure.complete:  # a dropped edge has no node to count
            return None
        # `rgcn` gives each relation a row for each of its sources or for each of its targets, whichever are fewer.
        pairs = torch.minimum(*(_pair_counts(end, edge_type, nodes, types.count) for end in (src, dst))).sum()
        if pairs < _LEAST_FILLED * graph.num_dst * types.count:
            return None
    return _paired(graph, src, dst, edge_type)


def _compiled_pairs(graph: gnnops.Graph) -> gnnops.Graph | None:
    """The same for edges that are made in compiled code, where `rgcn` would make its plan again at every call."""
    if not isinstance(graph._structure, Traced):
        return None
    has_rows = policy.has_row_for_every_relation(graph.num_edges, graph.num_dst, types_of(graph, "RGCNConv").count)
    return _paired(graph, graph.src, graph.dst, graph.edge_type) if is_known(has_rows) else None


def _paired(graph: gnnops.Graph, src: Tensor, dst: Tensor, edge_type: Tensor) -> gnnops.Graph:
    count = types_of(graph, "RGCNConv").count
    pair = torch.add(edge_type, dst, alpha=count)
    return gnnops.Graph(src, pair, (graph.num_src, graph.num_dst * count), weight=graph.weight, validate=False)


def _pair_counts(end: Tensor, edge_type: Tensor, nodes: int, count: int) -> Tensor:
    """For each relation, how many different nodes its edges have at this end."""
    occurs = end.new_zeros(count * nodes, dtype=torch.bool)
    occurs.index_fill_(0, torch.add(end, edge_type, alpha=nodes).long(), True)
    return occurs.view(count, nodes).sum(1)


def _with_types(graph: gnnops.Graph, edge_type: Tensor, count: int) -> gnnops.Graph:
    """`graph.with_types`. On a GPU it does not wait again for types that were read along with the edges."""
    is_listed = edge_type.shape == (graph.num_edges,) and _device.name_of(edge_type.device) == graph.device
    if graph.device != "cpu" and is_listed and graph._structure.complete and recorded() is None:
        index = index_of(edge_type)
        if index.fits(count):
            return index.as_types_of(graph, count)
    return graph.with_types(edge_type, count)
