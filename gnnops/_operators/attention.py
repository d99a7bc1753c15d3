"""Fused attention and its fused first derivative. Forward mode and higher orders use the composed form.

All three kinds share their operands: `q` belongs to targets, `k` and `v` to sources.

    gat   score = leaky(k + q + edge_score)                 message v     (q and k are `[N, H]`)
    gatv2 score = att . leaky(k + q + edge_x)               message k
    dot   score = factor * q . (k + edge_x) + edge_score    message v + edge_x
"""

from __future__ import annotations

import dataclasses
from collections.abc import Collection, Iterable
from typing import TYPE_CHECKING, Any, ClassVar

from gnnops._dtypes import accumulator
from gnnops._operators.base import (
    DST,
    EDGE,
    EDGE_AND_LOOP,
    ONE,
    SRC,
    Named,
    Operator,
    Pass,
    Result,
    Signature,
    cast,
    column,
)
from gnnops._operators.dropout import Dropout, dropout_scalars
from gnnops._operators.recorders import pull_back, push_forward
from gnnops._operators.reduce import SUM, EdgeMap
from gnnops._operators.softmax import Softmax

if TYPE_CHECKING:
    from gnnops._library import Array, Library
    from gnnops._structure import Structure

_FEATURES = {"q": DST, "k": SRC, "v": SRC, "att": ONE, "edge_x": EDGE, "edge_score": EDGE}
_PRIMAL = {**_FEATURES, "seed": ONE}


@dataclasses.dataclass(frozen=True)
class _Family(Operator):
    kind: str
    #: The negative slope, or for `dot` the scale.
    factor: float
    self_loops: bool = False
    dropout: float = 0.0

    def widths(self, signature: Signature) -> tuple[str, int, int, int]:
        named: dict[str, Any] = dict(zip(self.inputs, signature))
        (heads, width), dtype = named.get("g") or named["v"] or named["k"]
        return dtype, heads, width if self.kind == "gat" else named["k"][0][1], width

    def options(self) -> dict[str, Any]:
        return {"KIND": self.kind.upper(), "LOOPS": self.self_loops}

    def scalars(self, signature: Signature) -> tuple[float, ...]:
        return self.factor, *dropout_scalars(self.dropout)

    def composed(self, xp: Library, graph: Structure, inputs: Named) -> Named:
        """`out` and `attention` from the unfused operators."""
        value = "k" if self.kind == "gatv2" else "v"
        dtype = xp.dtype(inputs[value])
        wide = accumulator(dtype)
        x = {name: cast(xp, inputs.get(name), wide) for name in _FEATURES}
        if self.self_loops:
            for name in ("edge_x", "edge_score"):
                if x[name] is not None:
                    x[name] = xp.concat([x[name], xp.full((graph.num_dst, *x[name].shape[1:]), 0, wide)])
            graph = graph.with_loops(xp)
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


@dataclasses.dataclass(frozen=True)
class Attention(_Family):
    """`stats` holds each row's largest score and inverse mass: a log-sum-exp would lose the mass of huge scores.

    `tilt` spares GAT's backward a gather. With `out+` and `p+` the output and the attention summed over
    positive scores, it is `(1 - slope) * (out+ - p+ * out)`, and the gradient of `q` is `g . tilt`.
    """

    attention: bool = False
    tilt: bool = False

    kernel = "attention"
    inputs: ClassVar = _PRIMAL
    outputs = ("out", "stats", "tilt", "attention")
    differentiable = frozenset({*_FEATURES, "out", "attention"})
    per_edge = ("attention",)

    def results(self, signature: Signature) -> tuple[Result | None, ...]:
        dtype, heads, _, width = self.widths(signature)
        out, wide = Result(DST, (heads, width), dtype), accumulator(dtype)
        attention = Result(EDGE_AND_LOOP if self.self_loops else EDGE, (heads,), wide)
        return (
            out,
            Result(DST, (heads, 2), wide),
            out if self.tilt else None,
            attention if self.attention else None,
        )

    def passes(self) -> tuple[Pass, ...]:
        return (Pass("attend"), Pass("weigh")) if self.attention else (Pass("attend"),)

    def for_gradients(self, needs: Collection[str]) -> Operator:
        tilt = self.kind == "gat" and "q" in needs and "edge_score" not in needs
        return dataclasses.replace(self, tilt=True) if tilt else self

    def saves(self, needs: Collection[str]) -> Iterable[str]:
        names = ["q", "k", "att", "edge_x", "edge_score", "seed", "stats"]
        return [*names, "v", "out", "tilt", "attention"] if len(needs) > ("v" in needs) else names

    def backward(self, xp: Library, graph: Structure, saved: Named, grads: Named, needs: Collection[str]) -> Named:
        operands = {**saved, "g": grads.get("out")}
        if saved.get("attention") is not None and grads.get("attention") is not None:
            operands.update(g_attention=grads["attention"], tilt=None)
            operands["offset"] = self._offset(xp, graph, xp.mul(saved["attention"], grads["attention"]))
        if operands["g"] is None:
            if saved.get("out") is None:
                return {}  # the attention does not depend on `v`
            operands["g"] = xp.full(tuple(saved["out"].shape), 0, xp.dtype(saved["out"]))
        wanted = " ".join(name for name in _FEATURES if name in needs)
        op = AttentionBackward(self.kind, self.factor, self.self_loops, self.dropout, wanted)
        gradients = dict(zip(_FEATURES, xp.apply(op, graph, *map(operands.get, op.inputs))))
        return {name: gradients[name] for name in needs}

    def _offset(self, xp: Library, graph: Structure, weighted: Array) -> Array:
        """Each row's sum of `weighted`, which has the returned attention's rows. Masked loops hold 0."""
        edges = graph.num_edges
        offset = SUM(xp, graph, edge_x=column(xp, xp.rows(weighted, 0, edges)))
        offset = xp.reshape(offset, tuple(offset.shape[:2]))
        return xp.add(offset, xp.rows(weighted, edges, edges + graph.num_dst)) if self.self_loops else offset

    def tangent(self, xp: Library, graph: Structure, values: Named, tangents: Named) -> Named:
        inputs = {name: values.get(name) for name in self.inputs}
        moved = push_forward(xp, lambda xp, x: self.composed(xp, graph, x), inputs, tangents)
        return moved if self.attention else {"out": moved["out"]}


@dataclasses.dataclass(frozen=True)
class AttentionBackward(_Family):
    """The gradients in `wanted`, from one gather over targets and one over sources, each only if needed.

    `out`, `stats`, `tilt` and `offset` (each row's sum of attention times `g_attention`) only save work:
    the derivatives below account for them through the inputs that they came from. `packed` is working space.
    """

    #: Names of `Attention`'s inputs, separated by spaces.
    wanted: str = ""

    kernel = "attention_backward"
    inputs: ClassVar = {
        **_PRIMAL,
        **dict.fromkeys(("out", "stats", "tilt", "g"), DST),
        "g_attention": EDGE_AND_LOOP,
        "offset": DST,
    }
    outputs = (*(f"d_{name}" for name in _FEATURES), "packed")
    differentiable = frozenset({*_FEATURES, "g", "g_attention", *outputs[:-1]})
    per_edge = ("d_edge_x", "d_edge_score")

    def input_rows(self) -> dict[str, int]:
        return self.inputs if self.self_loops else {**self.inputs, "g_attention": EDGE}

    def results(self, signature: Signature) -> tuple[Result | None, ...]:
        dtype, heads, _, width = self.widths(signature)
        wanted, like = (
            self.wanted.split(),
            {**dict(zip(self.inputs, signature)), "v": ((heads, width), dtype)},
        )
        gradients = (Result(rows, *like[name]) if name in wanted else None for name, rows in _FEATURES.items())  # type: ignore[misc]
        packed = Result(DST, (heads, 4), accumulator(dtype)) if len(self.passes()) > 1 else None
        return *gradients, packed

    def passes(self) -> tuple[Pass, ...]:
        by_source = {"k", "v"} & set(self.wanted.split())
        return (Pass("targets"), Pass("sources", transposed=True)) if by_source else (Pass("targets"),)

    def saves(self, needs: Collection[str]) -> Iterable[str]:
        return *_PRIMAL, "g", "g_attention"

    def _composed_backward(self, xp: Library, graph: Structure, inputs: Named) -> Named:
        primal, g = {name: inputs.get(name) for name in _PRIMAL}, inputs["g"]
        if self.kind != "gatv2" and primal["v"] is None:  # not saved, because no wanted gradient depends on it
            primal["v"] = xp.full((graph.num_src, *g.shape[1:]), 0, xp.dtype(g))
        grads = {"out": g, "attention": inputs.get("g_attention")}
        found = pull_back(xp, lambda xp, x: self.composed(xp, graph, x), primal, self.wanted.split(), grads)
        return {f"d_{name}": gradient for name, gradient in found.items()}

    def backward(self, xp: Library, graph: Structure, saved: Named, grads: Named, needs: Collection[str]) -> Named:
        return pull_back(xp, lambda xp, x: self._composed_backward(xp, graph, x), saved, needs, grads)

    def tangent(self, xp: Library, graph: Structure, values: Named, tangents: Named) -> Named:
        inputs = {name: values.get(name) for name in self.saves(tangents)}
        return push_forward(xp, lambda xp, x: self._composed_backward(xp, graph, x), inputs, tangents)
