"""GCN's normalisation, and the layer's aggregation."""

from __future__ import annotations

from gnnops._arrays.arrays import Array
from gnnops._arrays.dtypes import accumulator
from gnnops._functions.normalisation import Norm, Normalised, cached, normalise
from gnnops._graph.graph import Graph, structure_of
from gnnops._graph.reductions import factor, one_head, reduced
from gnnops._graph.weights import given_or_traced
from gnnops._operators.base import Library
from gnnops._operators.reduce import SUM
from gnnops._runtime import checks
from gnnops._runtime.entry import entry
from gnnops._runtime.prepared import prepared
from gnnops._structure.topology import Topology
from gnnops._structure.weights import KnownWeights


def _options(graph: Graph, self_loops: bool, improved: bool, degree: str) -> tuple[bool, bool, str]:
    checks.flags(self_loops=self_loops, improved=improved)
    checks.choice("degree", degree, ("in", "out", "both"))
    if improved and not self_loops:
        raise ValueError("improved is True, which weights the added loops; expected self_loops=True with it")
    if (self_loops or degree != "both") and graph.num_src != graph.num_dst:
        raise ValueError(
            f"self_loops={self_loops} and degree={degree!r} were given with the bipartite {graph!r}; expected a "
            "square graph, or self_loops=False and degree='both'"
        )
    return bool(self_loops), bool(improved), degree


def _given(xp: Library, graph: Graph, weight: Array, dtype: str) -> Array:
    return factor(xp, "edge_weight", weight, "num_edges", graph.num_edges, None, dtype)


def _cached_at_launch(graph: Graph, weight: Array) -> bool:
    """Whether the graph is traced, but a launch can find the known graph behind it and so its cache."""
    own = graph._weights
    return weight is None and graph._structure.known_at_launch and (own is None or own.is_constant)


def _at_launch(xp: Library, graph: Graph, norm: Norm, x: Array) -> tuple[Array, ...]:
    op = Normalised(tuple(norm), xp.checks_when_compiled, aggregates=x is not None)  # type: ignore[arg-type]
    return xp.apply(op, graph._structure, x, graph._weights and graph._weights.array)


def _weights(xp: Library, graph: Graph, weight: Array, norm: Norm) -> tuple[Array, Array]:
    """Weights `[E, 1]`, and the added loops' `[N, 1]` or None; from the cache where they are constant."""
    structure, own = graph._structure, graph._weights
    if weight is not None:
        return normalise(xp, structure, weight, norm)
    if isinstance(structure, Topology) and (own is None or isinstance(own, KnownWeights)):
        return cached(xp, structure, own.constant if own else None, norm, check=True)
    if _cached_at_launch(graph, weight):
        _, scaled, loop = _at_launch(xp, graph, norm, None)
        return scaled, loop
    return normalise(xp, structure, own and own.on(xp, norm.dtype), norm)


@entry
def gcn_norm(
    graph: Graph,
    edge_weight: Array = None,
    *,
    self_loops: bool = True,
    improved: bool = False,
    degree: str = "in",
) -> tuple[Array, Array]:
    """`(edge_weight, self_weight)` for `spmm`: each weight over the square roots of its ends' degrees.

    Both have one axis. They have the type of `edge_weight`, or else are float32 arrays of the graph's kind. Without
    loops `self_weight` is zeros, or None on a bipartite graph. Degrees sum the weights, and degree 0 gives weight 0.
    A negative degree is an error for the graph's own weights, and NaN for `edge_weight`.

    Args:
        edge_weight: `[E]`. By default the graph's weights, or 1.
        self_loops: give each node without a loop one of weight 1. An existing loop keeps its weight.
        improved: make that weight 2.
        degree: "in" or "out" for that degree at both ends; "both" for the source's out-degree and the
            target's in-degree.
    """
    structure = structure_of(graph)
    options = _options(graph, self_loops, improved, degree)
    if edge_weight is None:
        traced = given_or_traced(graph, None)
        xp = graph._library if traced is None else checks.arrays(structure, {"weight": traced})[0]
        dtype = "float32"
    else:
        xp, (edge_weight,) = checks.arrays(structure, {"edge_weight": edge_weight})
        dtype, _ = checks.features(xp, {"edge_weight": edge_weight})
    weight = None if edge_weight is None else _given(xp, graph, edge_weight, dtype)
    scaled, loop = _weights(xp, graph, weight, Norm(*options, accumulator(dtype)))
    if loop is None and structure.num_src == structure.num_dst:
        loop = xp.full((structure.num_dst, 1), 0, dtype)

    def hand_out(w: Array) -> Array:
        w = xp.astype(xp.reshape(w, (w.shape[0],)), dtype)
        return xp.copy(w) if edge_weight is None else w  # the cached ones stay private

    return hand_out(scaled), None if loop is None else hand_out(loop)


@entry
@prepared
def gcn(
    graph: Graph,
    x: Array,
    edge_weight: Array = None,
    *,
    self_loops: bool = True,
    improved: bool = False,
    degree: str = "in",
) -> Array:
    """`spmm` of `x`, `[num_src, ...]`, with the weights of `gcn_norm`.

    Without `edge_weight` the graph computes them once and keeps them.
    """
    structure = structure_of(graph)
    options = _options(graph, self_loops, improved, degree)
    checks.given(x=x)
    xp, (x, weight) = checks.arrays(structure, {"x": x, "edge_weight": given_or_traced(graph, edge_weight)})
    dtype, _ = checks.features(xp, {"x": x})
    checks.shape("x", x, "[num_src, ...]", structure.num_src, ...)
    weight = None if edge_weight is None else _given(xp, graph, weight, dtype)
    norm = Norm(*options, accumulator(dtype))
    if _cached_at_launch(graph, weight):
        out, _, _ = _at_launch(xp, graph, norm, one_head(xp, x))
        return xp.reshape(out, (structure.num_dst, *x.shape[1:]))
    scaled, loop = _weights(xp, graph, weight, norm)
    return reduced(xp, SUM, structure, tuple(x.shape[1:]), one_head(xp, x), scaled, None, loop)
