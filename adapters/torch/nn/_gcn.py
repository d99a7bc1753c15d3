"""The graph convolution of Kipf and Welling."""

import dataclasses
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import Parameter

import gnnops
from gnnops import Graph
from gnnops._arrays.dtypes import accumulator
from gnnops._backends.cpu.listed import Scaling
from gnnops._backends.cuda import policy
from gnnops._functions.normalisation import Normalised
from gnnops._migrations.names import stored
from gnnops._runtime.adapters import library_of
from gnnops._runtime.entry import entry
from gnnops._structure.topology import Topology
from gnnops._structure.weights import KnownWeights

from .. import _internals, _maps, _modes
from .._edges.contents import is_constant, remember_for
from .._edges.memos import lasting_copy, memo_of, remember
from . import _listed
from ._base import REDUCTIONS, Conv, batch_first, channel_pair, check_positive, rows_first, weight_for
from ._edges import Adjacency, Edges, as_tensor
from ._linear import linear


@stored
class Pinned(NamedTuple):
    """The arguments that a layer with `cached=True` goes on using."""

    edge_index: Adjacency
    edge_weight: Tensor | None
    num_nodes: int | None = None


class GCNConv(Conv):
    """`D^-1/2 (A + I) D^-1/2 x W + bias`, as PyG's `GCNConv`.

    Args:
        in_channels: width of the input, or -1 to take it from the first call.
        out_channels: width of the result.
        improved: added loops weigh 2. As in PyG, this applies only to a graph with weights.
        cached: keep the first call's graph and weights, and ignore later ones. An unchanged
            `edge_index` is sorted and normalised only once even without it.
        add_self_loops: give each node one loop; by default, whenever `normalize` is set.
        normalize: scale by the in-degrees at both ends of an edge.
        bias: learn an additive bias.
        **kwargs: `flow`, and `aggr` (sum, mean, max or min).
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        improved: bool = False,
        cached: bool = False,
        add_self_loops: bool | None = None,
        normalize: bool = True,
        bias: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        check_positive(out_channels=out_channels)
        if channel_pair(in_channels)[0] != in_channels:
            raise TypeError(f"in_channels is {in_channels!r}; expected one integer")
        if add_self_loops and not normalize:
            raise ValueError("add_self_loops is True with normalize=False; expected both or no loops")
        self.in_channels = in_channels
        self.out_channels = out_channels
        self.improved = improved
        self.cached = cached
        self.add_self_loops = normalize if add_self_loops is None else add_self_loops
        self.normalize = normalize
        self.lin = linear(in_channels, out_channels, bias=False, glorot=True)
        self.bias = Parameter(torch.empty(out_channels)) if bias else None
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draws new parameters and forgets a cached graph."""
        self._reset_children()
        if self.bias is not None:
            torch.nn.init.zeros_(self.bias)
        # Under PyG's name, which scripts set to None to clear it.
        self._cached_edge_index: tuple[Any, ...] | None = None

    def forward(self, x: Tensor, edge_index: Adjacency, edge_weight: Tensor | None = None) -> Tensor:
        """Maps `[..., N, in_channels]` to `[..., N, out_channels]`; `edge_weight` is `[E]`."""
        if isinstance(x, (tuple, list)):
            raise ValueError("x is a pair; expected one tensor. SAGEConv and GraphConv take bipartite graphs")
        if (out := _listed.if_tiny(self, x, edge_index, edge_weight)) is not None:
            return out
        normalize = self.normalize
        cache = self._cached_edge_index
        if cache is not None:
            edge_index, edge_weight = self._cache_on(x.device, cache)
            normalize = isinstance(cache, Pinned)  # what PyG cached before `accelerate` is normalised
        edges = self._inputs(x, edge_index)[2]
        if isinstance(cache, Pinned) and cache.num_nodes not in (None, edges.graph.num_dst):
            raise ValueError(f"x has {x.shape[-2]} rows; expected {cache.num_nodes}, the nodes of the cached graph")
        weight = edges.weights(edge_weight)
        h = rows_first(_maps.call(self.lin, x))
        if normalize or weight is not None:
            h = self._widened(h, (x if weight is None else weight).dtype)
        if weight is not None:
            weight = weight_for(h, weight)
        reduce = REDUCTIONS[self.aggr]
        if not normalize:
            out = gnnops.spmm(edges.graph, h, weight, reduce=reduce)
        elif reduce == "sum" and edges.adj_t is None and weight is None and self._is_compiled(edges):
            out = _gcn_with_single_loops(edges.graph, h)
        elif reduce == "sum" and edges.adj_t is None:
            graph, weight, improved = self._operands(edges, weight, h)
            out = gnnops.gcn(graph, h, weight, self_loops=self.add_self_loops, improved=improved)
        else:
            out = self._in_two_steps(edges, weight, h, reduce)
        if self.cached and normalize and cache is None:
            self._pin(edge_index, edge_weight, edges)
        out = batch_first(out)
        bias = self.bias
        return out if bias is None else out + bias

    def _unfused_work(self, width: int) -> int:
        return policy.COSTLY_MESSAGES * super()._unfused_work(self.out_channels)

    def _is_compiled(self, edges: Edges) -> bool:
        """Whether `torch.compile` is tracing the usual case: loops, on edges without weights."""
        is_compiling = torch.compiler.is_dynamo_compiling() and not _internals.is_exporting()
        return is_compiling and self.add_self_loops and edges.graph._weights is None

    def _without_sorting(self, x: Any, edge_index: Any, edge_weight: Any = None) -> Tensor | None:
        is_usual = self.normalize and self.add_self_loops and _listed.scaling_of(self) is Scaling.SUM
        if not is_usual or type(x) is tuple:
            return None
        cache = self._cached_edge_index
        if (torch.compiler.is_compiling() or edge_weight is not None) and (self.cached or cache is not None):
            return None
        if cache is not None:
            if type(cache) is not Pinned or cache.edge_weight is not None or cache.num_nodes != x.shape[0]:
                return None
            if not _listed.fits(self, x, cache.edge_index):
                return None
            edge_index = cache.edge_index
        if self.cached and edge_index.shape[1] >= self._least_edges:
            return None  # a fixed graph of this size repays its sort
        loop = 2 if self.improved and edge_weight is not None else 1
        edges = _listed.edges_of(edge_index, x, self.out_channels, Scaling.GCN, loop, edge_weight)
        if edges is None:
            return None
        out, bias = _listed.sum_over(edges, _maps.call(self.lin, x)), self.bias
        if self.cached and cache is None:
            self._cached_edge_index = Pinned(lasting_copy(edge_index), None, x.shape[0])
        return out if bias is None else out + bias

    def _operands(self, edges: Edges, weight: Tensor | None, h: Tensor) -> tuple[Graph, Tensor | None, bool]:
        """The graph, weights and `improved` for which the operators' normalisation is PyG's.

        Constant weights go into the graph, which then keeps their normalised form.
        """
        graph, memo = edges.graph, edges.memo
        repeats = remember(memo, "repeats", lambda: _repeated_loops(edges)) if self.add_self_loops else None
        improved = self.improved and self.add_self_loops
        if weight is None:
            improved = improved and remember(memo, "weighted", lambda: graph.weight is not None)
            if repeats is None:
                return graph, None, improved
            if memo is None:
                return graph, weight_for(h, _own_weights(graph, repeats)), improved
            single = remember(memo, "single loops", lambda: _with_weight(graph, _own_weights(graph, repeats)))
            return single, None, improved
        if memo is None or not is_constant(weight):
            # As in PyG, an overridden loop counts for nothing yet shares its successor's gradient.
            weight = weight if repeats is None else torch.where(repeats, weight - weight.detach(), weight)
            return graph, weight, improved

        def weighted() -> Graph:
            return _with_weight(graph, weight if repeats is None else weight.masked_fill(repeats, 0))

        return remember_for([weight], ("weighted", self.add_self_loops), weighted, memo), None, improved

    def _in_two_steps(self, edges: Edges, weight: Tensor | None, h: Tensor, reduce: str) -> Tensor:
        """Normalises, then reduces: for a sparse `adj_t`, and for reductions other than the sum."""
        graph, loops = edges.graph, self.add_self_loops
        if edges.adj_t is None:
            weighted, weight, improved = self._operands(edges, weight, h)
            if weight is None:
                weight = weight_for(h, _own_weights(weighted, None).to(h.device))
            weight, self_weight = gnnops.gcn_norm(graph, weight, self_loops=loops, improved=improved)
        else:
            assert weight is not None
            # For a matrix, PyG adds to the diagonal even where it has an entry.
            loop = (1 + self.improved) * loops
            weight, degree = scale_by_degree(graph, weight, loop)
            self_weight = loop * _inverse_root(degree).square()
        if reduce == "sum" or not loops:
            return gnnops.spmm(graph, h, weight, reduce=reduce, self_weight=self_weight if loops else None)
        # A mean or a maximum must meet each node's loop as exactly one message.
        src, dst = edges.ends()
        self_weight = self_weight.index_add(0, dst.clamp(min=0), torch.where(src == dst, weight, 0))
        looped = edges.with_loops(graph.num_dst).graph
        return gnnops.spmm(looped, h, torch.cat([weight, self_weight]), reduce=reduce)

    def _pin(self, edge_index: Adjacency, edge_weight: Tensor | None, edges: Edges) -> None:
        if isinstance(edge_index, Tensor):
            if edges.adj_t is not None or (edges.memo is None and not _modes.is_only_compiled()):
                edge_index = lasting_copy(edge_index)
            else:  # a graph is already a private copy, and other layers share its sort
                edge_index = edges.graph if self.flow == "source_to_target" else edges.graph.reverse()
        edge_weight = None if edge_weight is None else lasting_copy(edge_weight)
        self._cached_edge_index = Pinned(edge_index, edge_weight, edges.graph.num_dst)

    def _cache_on(self, device: torch.device, cache: Any) -> tuple[Adjacency, Tensor | None]:
        """The cached graph and weights, which follow the layer's input to another device."""
        edge_index, weight = cache[:2]
        if str(edge_index.device) != str(device):
            edge_index = edge_index.to(str(device))
            weight = None if weight is None else weight.to(device)
            moved = (edge_index, weight)
            self._cached_edge_index = Pinned(*moved, cache.num_nodes) if isinstance(cache, Pinned) else moved
        return edge_index, weight


def _repeated_loops(edges: Edges) -> Tensor | None:
    """Marks each loop that a later one at its node overrides, as in PyG. None if the host sees that there is none."""
    src, dst = edges.ends()
    may_look = edges.memo is not None and edges.graph.device == "cpu"
    node = dst.clamp(min=0)  # a dropped edge has -1 at both ends, and is no loop
    is_loop = src == node
    if may_look and not is_loop.any():
        return None
    position = torch.arange(src.shape[0], device=src.device)
    # Each edge writes to its own target. A spare slot for all that are no loops would make a GPU's atomics queue.
    last = position.new_zeros(edges.graph.num_dst + 1)
    last.scatter_reduce_(0, node, torch.where(is_loop, position, -1), "amax")
    repeats = is_loop & (last[node] != position)
    return None if may_look and not repeats.any() else repeats


@dataclasses.dataclass(frozen=True)
class _WithSingleLoops(Normalised):
    """Finds the repeated loops when it is launched, and so only once for each graph."""

    def run(self, xp: Any, topology: Topology, inputs: Any, outputs: Any) -> None:
        def single_loops() -> Any:
            graph = Graph._of(xp, Topology(topology.edges, False))
            repeats = _repeated_loops(Edges(graph, {}))
            return None if repeats is None else _with_weight(graph, _own_weights(graph, repeats))._weights

        weights = remember(memo_of(topology.edges), "single loops", single_loops)
        super().run(xp, topology, {**inputs, "weight": weights and xp.constant(weights.constant)}, outputs)


@entry
def _gcn_with_single_loops(graph: Graph, x: Tensor) -> Tensor:
    xp = library_of(x)
    op = _WithSingleLoops((True, False, "in", accumulator(xp.dtype(x))), check=False, aggregates=True)
    return xp.apply(op, graph._structure, x.reshape(x.shape[0], 1, -1), None)[0].view(x.shape)


def _with_weight(graph: Graph, weight: Tensor) -> Graph:
    """On a GPU a negative degree gives NaN, as in PyG, since looking for one would wait for the device."""
    weighted = graph.with_weight(weight)
    if graph.device != "cpu" and isinstance(weighted._weights, KnownWeights):
        weighted._weights.constant.has_negative = False
    return weighted


def _own_weights(graph: Graph, repeats: Tensor | None) -> Tensor:
    """The graph's weights, or ones, with 0 for the repeated loops."""
    own = graph.weight
    if repeats is None:
        return torch.ones(graph.num_edges) if own is None else as_tensor(own)
    return (~repeats).float() if own is None else as_tensor(own).masked_fill(repeats, 0)


def scale_by_degree(graph: Graph, weight: Tensor, loop: int) -> tuple[Tensor, Tensor]:
    """`weight / sqrt(d[src] * d[dst])`, 0 where `d` is 0; and `d`, a node's entering weight plus `loop`."""
    degree = gnnops.spmm(graph, weight.new_ones(graph.num_src, 1), weight) + loop
    scale = _inverse_root(degree)
    ones = torch.ones_like(scale)  # the scales of tiny degrees would overflow if they were multiplied first
    return gnnops.sddmm(graph, scale, ones) * weight * gnnops.sddmm(graph, ones, scale), degree.squeeze(1)


def _inverse_root(degree: Tensor) -> Tensor:
    empty = degree == 0
    return degree.masked_fill(empty, 1).rsqrt().masked_fill(empty, 0)  # masked twice, for a finite gradient
