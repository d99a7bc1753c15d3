"""Attention from the simpler operators, with arrays for each edge.

Forward mode and second derivatives differentiate this, and `strategy="gas"` runs it, because it needs no sort.
"""

from typing import NamedTuple

from gnnops._arrays.arrays import Array
from gnnops._arrays.dtypes import accumulator
from gnnops._operators.base import Library, Named, cast, column
from gnnops._operators.dropout import Dropout
from gnnops._operators.loops import with_loops
from gnnops._operators.reduce import SUM, EdgeMap
from gnnops._operators.softmax import Softmax
from gnnops._structure.structure import Structure

#: Attention's inputs that hold floats.
FLOAT_INPUTS = ("q", "k", "v", "att", "edge_x", "edge_score")


class UnfusedAttention(NamedTuple):
    """The fields are those of `Attention`."""

    kind: str
    factor: float
    self_loops: bool
    dropout: float

    def __call__(self, xp: Library, graph: Structure, inputs: Named) -> Named:
        """`out` and `attention`."""
        value = "k" if self.kind == "gatv2" else "v"
        dtype = xp.dtype(inputs[value])
        wide = accumulator(dtype)
        x = {name: cast(xp, inputs.get(name), wide) for name in FLOAT_INPUTS}
        if self.self_loops:
            for name in ("edge_x", "edge_score"):
                if x[name] is not None:
                    x[name] = xp.concat([x[name], xp.full((graph.num_dst, *x[name].shape[1:]), 0, wide)])
            graph = with_loops(xp, graph)
        scores = self._scores(xp, graph, **x)
        attention = xp.reshape(Softmax()(xp, graph, scores=column(xp, scores)), tuple(scores.shape))
        weight = Dropout(self.dropout)(xp, None, x=attention, seed=inputs["seed"]) if self.dropout else attention
        out = SUM(xp, graph, x=x[value], weight=weight)
        if self.kind == "dot" and x["edge_x"] is not None:
            out = xp.add(out, SUM(xp, graph, edge_x=xp.mul(x["edge_x"], column(xp, weight))))
        return {"out": xp.astype(out, dtype), "attention": attention}

    def _scores(self, xp: Library, graph: Structure, q: Array, k: Array, **x: Array) -> Array:
        def leaky_sum(src_x: Array, dst_x: Array, edge_x: Array) -> Array:
            z = EdgeMap("add")(xp, graph, src_x=src_x, dst_x=dst_x, edge_x=edge_x)
            return xp.where(xp.raw(z) > 0, z, xp.mul(z, self.factor))

        if self.kind == "gat":
            z = leaky_sum(column(xp, k), column(xp, q), column(xp, x["edge_score"]))
            return xp.reshape(z, tuple(z.shape[:2]))
        if self.kind == "gatv2":
            return xp.sum(xp.mul(leaky_sum(k, q, x["edge_x"]), x["att"]), 2)
        z = EdgeMap("dot")(xp, graph, src_x=k, dst_x=q)
        if x["edge_x"] is not None:
            z = xp.add(z, xp.sum(EdgeMap("mul")(xp, graph, dst_x=q, edge_x=x["edge_x"]), 2))
        z = xp.mul(z, self.factor)
        return z if x["edge_score"] is None else xp.add(z, x["edge_score"])
