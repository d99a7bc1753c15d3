"""GCN's normalisation, and the layer's aggregation."""

from __future__ import annotations

from typing import Any

from gnnops import _checks
from gnnops._dtypes import accumulator
from gnnops._entry import entry
from gnnops._functions.messages import one_head, reduced
from gnnops._graph import Graph, held_weight, structure_of
from gnnops._library import Array, Library
from gnnops._operators.reduce import SUM, EdgeMap
from gnnops._owned import Constant, Owned, capturing
from gnnops._structure import Structure
from gnnops._weights import ConstantWeights

#: `self_loops`, `improved` and `degree`.
_Options = tuple[bool, bool, str]


def _options(graph: Graph, self_loops: bool, improved: bool, degree: str) -> _Options:
    _checks.flags(self_loops=self_loops, improved=improved)
    _checks.choice("degree", degree, ("in", "out", "both"))
    if improved and not self_loops:
        raise ValueError("improved is True, which weights the added loops; expected self_loops=True with it")
    if (self_loops or degree != "both") and graph.num_src != graph.num_dst:
        raise ValueError(
            f"self_loops={self_loops} and degree={degree!r} were given with the bipartite {graph!r}; expected a "
            "square graph, or self_loops=False and degree='both'"
        )
    return bool(self_loops), bool(improved), degree


def _normalise(
    xp: Library, graph: Structure, weight: Array, dtype: str, options: _Options, check: bool = False
) -> tuple[Array, Array]:
    """Weights `[E, 1]`, and the added loops' `[N, 1]` or None."""
    self_loops, improved, degree = options
    base, edges = xp.base, graph.num_edges
    unweighted, loop = weight is None, None
    weight = base.full((edges, 1, 1), 1, dtype) if unweighted else xp.reshape(weight, (edges, 1, 1))
    if not unweighted and not getattr(graph, "complete", False):
        # A dropped edge's result is 0 even if its weight is NaN, as padding's may be.
        weight = xp.where(base.reshape(graph.ends(base)[1] >= 0, (edges, 1, 1)), weight, 0)
    if self_loops:
        src, dst = graph.ends(base)
        loops = SUM(base, graph, edge_x=base.reshape(base.astype(src == dst, dtype), (edges, 1, 1)))
        loop = base.astype(loops == 0, dtype) * (2 if improved else 1)

    def scale(direction: Structure) -> Array:
        total = SUM(xp, direction, edge_x=weight)
        total = total if loop is None else xp.add(total, loop)
        if check:
            message = "weight gives a node a negative degree; expected the weights at each node to sum to at least 0"
            base.require(~(xp.raw(total) < 0), message)
        used = xp.raw(total) != 0
        return xp.where(used, xp.rsqrt(xp.where(used, total, 1)), 0)

    at_dst = scale(graph.reverse() if degree == "out" else graph)
    at_src = scale(graph.reverse()) if degree == "both" else at_dst
    scaled = EdgeMap("mul")(xp, graph, src_x=at_src, dst_x=at_dst)
    scaled = xp.reshape(scaled if unweighted else xp.mul(scaled, weight), (edges, 1))
    return scaled, None if loop is None else xp.reshape(xp.mul(xp.mul(at_src, at_dst), loop), (graph.num_dst, 1))


def _cached(xp: Library, graph: Graph, dtype: str, options: _Options) -> tuple[Any, Any]:
    found = graph._norms.get((options, dtype))
    if found is None:
        storage, held = xp.base.storage, graph._weights
        recording = capturing(storage)
        with storage.plain():
            check = isinstance(held, ConstantWeights) and not recording and held.any_negative(storage)
            weight = held.on(storage, dtype) if held else None
            scaled, loop = _normalise(storage, graph._structure, weight, dtype, options, check)
            found = Constant(storage, storage.reshape(scaled, (graph.num_edges,))), None
            found = found if loop is None else (found[0], Owned(storage, loop))
        if not recording:
            found = graph._norms.setdefault((options, dtype), found)
    return found


def gcn_weights(xp: Library, graph: Graph, weight: Array, dtype: str, options: _Options) -> tuple[Array, Array]:
    """As `_normalise`, from the graph's cache where the weights are constant."""
    structure, held = graph._structure, graph._weights
    if weight is None and hasattr(structure, "gcn_weights"):  # its adapter finds the cache at run time
        return structure.gcn_weights(held, dtype, options)
    if weight is None and (structure.tracer or (held and not isinstance(held, ConstantWeights))):
        return _normalise(xp, structure, held.on(xp, dtype) if held else None, dtype, options)
    if weight is not None:
        _checks.shape("edge_weight", weight, "[num_edges]", structure.num_edges)
        return _normalise(xp, structure, weight, dtype, options)
    scaled, loop = _cached(xp, graph, dtype, options)
    return xp.reshape(scaled.on(xp), (structure.num_edges, 1)), loop and loop.on(xp)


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

    Both are like `edge_weight`, or else float32 arrays of the graph's kind. Without loops `self_weight` is
    zeros, or None on a bipartite graph. Degrees sum the weights, and degree 0 gives weight 0. A negative
    degree is an error for the graph's own weights, and NaN for `edge_weight`.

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
        traced = held_weight(graph, None)
        xp = graph._library if traced is None else _checks.arrays(structure, {"weight": traced})[0]
        dtype = "float32"
    else:
        xp, (edge_weight,) = _checks.arrays(structure, {"edge_weight": edge_weight})
        dtype, _ = _checks.features(xp, {"edge_weight": edge_weight})
    scaled, loop = gcn_weights(
        xp, graph, _checks.weights(xp, "edge_weight", edge_weight, dtype), accumulator(dtype), options
    )
    if loop is None and structure.num_src == structure.num_dst:
        loop = xp.full((structure.num_dst, 1), 0, dtype)

    def hand_out(w: Array) -> Array:
        w = xp.astype(xp.reshape(w, (w.shape[0],)), dtype)
        return xp.copy(w) if edge_weight is None else w  # the cached ones stay private

    return hand_out(scaled), None if loop is None else hand_out(loop)


@entry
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
    _checks.given(x=x)
    xp, (x, weight) = _checks.arrays(structure, {"x": x, "edge_weight": held_weight(graph, edge_weight)})
    dtype, _ = _checks.features(xp, {"x": x})
    _checks.shape("x", x, "[num_src, ...]", structure.num_src, ...)
    weight = None if edge_weight is None else _checks.weights(xp, "edge_weight", weight, dtype)
    if weight is None and hasattr(structure, "gcn_operator"):
        # Traced edges whose adapter can reach the cached weights at run time.
        held = graph._weights
        if op := structure.gcn_operator(held, options):
            own = held and xp.base.reshape(held.array, (structure.num_edges, 1))
            out = op(xp, structure, x=one_head(xp, x), weight=own)
            return xp.reshape(out, (structure.num_dst, *x.shape[1:]))
    scaled, loop = gcn_weights(xp, graph, weight, accumulator(dtype), options)
    return reduced(xp, SUM, structure, tuple(x.shape[1:]), one_head(xp, x), scaled, None, loop)
