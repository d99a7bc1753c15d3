"""The `weight` argument of a graph, and the weights that a call reads."""

from __future__ import annotations

from gnnops._arrays.arrays import Array
from gnnops._arrays.dtypes import FLOATS, INTEGERS
from gnnops._graph.types import copied_types
from gnnops._operators.base import Library
from gnnops._runtime import checks
from gnnops._runtime.graph_state import GraphState
from gnnops._structure.structure import Structure
from gnnops._structure.weights import KnownWeights, Weights


def copied_weights(xp: Library, structure: Structure, weight: Array) -> Weights | None:
    """Checks and copies the weights of a graph whose arrays are `xp`'s."""
    if weight is None:
        return None
    if isinstance(weight, list | tuple):
        with xp.untraced():
            weight = xp.from_numpy(checks.listed(weight, "float64"))
    xp, (weight,) = checks.arrays(structure, {"weight": checks.beside_graph(xp, structure, weight)})
    checks.shape("weight", weight, "[num_edges]", structure.num_edges)
    dtype = xp.dtype(weight)
    if dtype not in (*FLOATS, *INTEGERS, "bool"):
        raise TypeError(f"weight has type {dtype}; expected real numbers")
    if xp.needs_gradient(weight):
        raise ValueError(
            "weight requires a gradient, but a graph's weights are constants; expected a detached array. "
            "Pass learned weights to the operator as edge_weight"
        )
    if dtype not in FLOATS:
        dtype = "float64" if xp.index_type == "int64" else "float32"
    if xp.is_traced(weight) or structure.tracer is not None:
        return Weights(xp.copy(weight), dtype)
    return KnownWeights(xp, weight, dtype)


def given_or_traced(graph: GraphState, given: Array) -> Array:
    """`given`, or else the graph's weights if they are traced, so that their library has a say in the call."""
    weights = graph._weights
    return weights.array if given is None and type(weights) is Weights else given


def own_weights(xp: Library, weights: Weights, dtype: str) -> Array:
    """A graph's weights as an operator's input."""
    if isinstance(weights, KnownWeights):
        return xp.constant(weights.constant.astype(xp, dtype))
    return weights.on(xp, dtype)


def with_structure(graph: GraphState, structure: Structure) -> None:
    """Gives `graph` the known edges behind its traced ones, and makes its weights and types known with them."""
    if structure is not graph._structure:
        xp, weights = graph._library, graph._weights
        weights = weights and copied_weights(xp, structure, xp.astype(weights.array, weights.dtype))
        types = graph._types and copied_types(xp, structure, graph._types.array, graph._types.count)[1]
        graph._fill(xp, structure, weights, graph._pointers, types)
