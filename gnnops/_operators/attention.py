"""Fused attention and its fused first derivative.

All three kinds share their operands: `q` belongs to targets, `k` and `v` to sources.

    gat   score = leaky(k + q + edge_score)                 message v     (q and k are `[N, H]`)
    gatv2 score = att . leaky(k + q + edge_x)               message k
    dot   score = factor * q . (k + edge_x) + edge_score    message v + edge_x
"""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Collection, Iterable
from typing import Any

from gnnops._arrays.arrays import Array
from gnnops._arrays.dtypes import accumulator
from gnnops._operators.attention_reference import attend
from gnnops._operators.base import HEADERS, Library, Named, Operator, column
from gnnops._operators.declarations import (
    DST,
    EDGE,
    EDGE_AND_LOOP,
    ONE,
    SRC,
    Operand,
    Pass,
    Result,
    Role,
    Signature,
    Walk,
)
from gnnops._operators.dropout import dropout_scalars
from gnnops._operators.kept_edges import KeptEdges
from gnnops._operators.recorders import pull_back, push_forward
from gnnops._operators.reduce import SUM
from gnnops._operators.unfused_attention import FLOAT_INPUTS, UnfusedAttention
from gnnops._structure.structure import Structure

_FORWARD_INPUTS = (*FLOAT_INPUTS, "seed")
_SHARED_HEADERS = (HEADERS / "random.h", HEADERS / "scores.h")
_STATS = Operand("stats", DST, Role.PER_HEAD, constant=True)


@dataclasses.dataclass(frozen=True)
class _Family(Operator):
    kind: str
    #: The negative slope, or for `dot` the scale.
    factor: float
    self_loops: bool = False
    dropout: float = 0.0

    @property
    def _forward_inputs(self) -> tuple[Operand, ...]:
        keys = Role.PER_HEAD if self.kind == "gat" else Role.FEATURES
        return (
            Operand("q", DST, keys),
            Operand("k", SRC, keys),
            Operand("v", SRC),
            Operand("att", ONE, Role.WIDE_FEATURES),
            Operand("edge_x", EDGE),
            Operand("edge_score", EDGE, Role.PER_HEAD),
            Operand("seed", ONE, Role.SEED),
        )

    @property
    def _attention_rows(self) -> int:
        return EDGE_AND_LOOP if self.self_loops else EDGE

    def widths(self, signature: Signature) -> tuple[str, int, int, int]:
        named: dict[str, Any] = dict(zip(self.input_names, signature))
        (heads, value_width), dtype = named.get("g") or named["v"] or named["k"]
        key_width = value_width if self.kind == "gat" else named["k"][0][1]
        return dtype, heads, key_width, value_width

    def _pass(self, name: str, signature: Signature, backward: bool, **traits: Any) -> Pass:
        """With the tuning that follows from what an edge loads."""
        given = {name for name, entry in zip(self.input_names, signature) if entry}
        loads_two_rows = self.kind == "dot" or (self.kind == "gatv2" and backward)
        resident_blocks = 4
        if backward and (self.kind == "gatv2" or (self.kind == "dot" and "edge_x" in given)):
            resident_blocks -= 1
        if given & {"edge_x", "edge_score", "seed", "g_attention"}:
            resident_blocks -= 1
        return Pass(
            name,
            edge_vectors=1 + loads_two_rows + ("edge_x" in given),
            edge_scalars=3 if backward else 0,
            resident_blocks=resident_blocks,
            **traits,
        )

    def gathered(self, signature: Signature) -> Collection[str]:
        if "edge_x" in self.present(signature):
            return ()  # each edge's own row would still take narrow loads
        return ("v", "g") if self.kind == "gat" else ("q", "k", "v", "g")

    def options(self, signature: Signature) -> dict[str, int | str]:
        return {"KIND": self.kind.upper(), "LOOPS": self.self_loops, "BACKWARD": False}

    def scalars(self) -> dict[str, float]:
        return {"factor": self.factor, **dropout_scalars(self.dropout)}

    def reference(self, edges: KeptEdges, x: Named) -> Named:
        return attend(edges, x, self.kind, self.factor, self.self_loops, self.dropout)

    @property
    def unfused(self) -> UnfusedAttention:
        return UnfusedAttention(self.kind, self.factor, self.self_loops, self.dropout)


@dataclasses.dataclass(frozen=True)
class Attention(_Family):
    """`stats` holds each row's softmax shift and its inverse denominator.

    They are kept apart because their sum, a log-sum-exp, would round the denominator away beside huge scores.

    GAT's `jacobian` is the derivative of each row of `out` by that row's `q`. The gradient of `q` is then
    `g . jacobian`, and backward needs no pass over the targets' edges.
    """

    attention: bool = False
    jacobian: bool = False
    #: Whether a row that has edges, all with a score of -inf, gives NaN and not zeros.
    masked_is_nan: bool = False

    kernel = "attention"
    headers = (*_SHARED_HEADERS, HEADERS / "attention.h")

    @functools.cached_property
    def inputs(self) -> tuple[Operand, ...]:
        return self._forward_inputs

    @functools.cached_property
    def outputs(self) -> tuple[Operand, ...]:
        return (
            Operand("out", DST),
            _STATS,
            Operand("jacobian", DST, constant=True, made=self.jacobian),
            Operand("attention", self._attention_rows, Role.PER_HEAD, made=self.attention),
        )

    def results(self, signature: Signature) -> tuple[Result | None, ...]:
        out, stats, *others = super().results(signature)
        assert stats is not None
        return out, stats._replace(tail=(*stats.tail, 2)), *others

    def passes(self, signature: Signature) -> tuple[Pass, ...]:
        attend = self._pass("attend", signature, False, state_vectors=1 + self.jacobian, state_scalars=4)
        weigh = self._pass("weigh", signature, False, merges=False)
        return (attend, weigh) if self.attention else (attend,)

    def scalars(self) -> dict[str, float]:
        return {**super().scalars(), "masked_result": math.nan if self.masked_is_nan else 0}

    def reference(self, edges: KeptEdges, x: Named) -> Named:
        return attend(edges, x, self.kind, self.factor, self.self_loops, self.dropout, self.masked_is_nan)

    def for_gradients(self, needs: Collection[str]) -> Operator:
        # The gradient of `edge_score` takes a pass over the targets' edges anyway.
        pays = self.kind == "gat" and "q" in needs and "edge_score" not in needs
        return dataclasses.replace(self, jacobian=True) if pays else self

    def for_tangents(self, moving: Collection[str]) -> Operator:
        return self

    def saves(self, needs: Collection[str]) -> Iterable[str]:
        names = ["q", "k", "att", "edge_x", "edge_score", "seed", "stats"]
        through_scores = any(name != "v" for name in needs)
        return [*names, "v", "out", "jacobian", "attention"] if through_scores else names

    def backward(self, xp: Library, graph: Structure, saved: Named, grads: Named, needs: Collection[str]) -> Named:
        operands = {**saved, "g": grads.get("out")}
        if saved.get("attention") is not None and grads.get("attention") is not None:
            operands.update(g_attention=grads["attention"], jacobian=None)
            operands["offset"] = self._offset(xp, graph, xp.mul(saved["attention"], grads["attention"]))
        if operands["g"] is None:
            if saved.get("out") is None:
                return {}  # the attention does not depend on `v`
            operands["g"] = xp.full(tuple(saved["out"].shape), 0, xp.dtype(saved["out"]))
        wanted = " ".join(name for name in FLOAT_INPUTS if name in needs)
        op = AttentionBackward(self.kind, self.factor, self.self_loops, self.dropout, wanted)
        gradients = dict(zip(FLOAT_INPUTS, xp.apply(op, graph, *map(operands.get, op.input_names))))
        return {name: gradients[name] for name in needs}

    def _offset(self, xp: Library, graph: Structure, weighted: Array) -> Array:
        """Each row's sum of `weighted`, which has the returned attention's rows. Masked loops hold 0."""
        edges = graph.num_edges
        offset = SUM(xp, graph, edge_x=column(xp, xp.rows(weighted, 0, edges)))
        offset = xp.reshape(offset, tuple(offset.shape[:2]))
        return xp.add(offset, xp.rows(weighted, edges, edges + graph.num_dst)) if self.self_loops else offset

    def tangent(self, xp: Library, graph: Structure, values: Named, tangents: Named) -> Named:
        inputs = {name: values.get(name) for name in self.input_names}
        moved = push_forward(xp, lambda xp, x: self.unfused(xp, graph, x), inputs, tangents)
        return moved if self.attention else {"out": moved["out"]}


@dataclasses.dataclass(frozen=True)
class AttentionBackward(_Family):
    """The gradients in `wanted`, from one gather over targets and one over sources, each only if needed.

    `out`, `stats`, `jacobian` and `offset` (each row's sum of attention times `g_attention`) only save work:
    the derivatives below account for them through the inputs that they came from. `packed` is working space.
    """

    #: Names of `Attention`'s inputs, separated by spaces.
    wanted: str = ""

    kernel = "attention_backward"
    headers = (*_SHARED_HEADERS, HEADERS / "attention_backward.h")

    @functools.cached_property
    def inputs(self) -> tuple[Operand, ...]:
        return (
            *self._forward_inputs,
            Operand("out", DST, constant=True),
            _STATS,
            Operand("jacobian", DST, constant=True),
            Operand("g", DST),
            Operand("g_attention", self._attention_rows, Role.PER_HEAD),
            Operand("offset", DST, Role.PER_HEAD, constant=True),
        )

    @functools.cached_property
    def outputs(self) -> tuple[Operand, ...]:
        wanted = self.wanted.split()
        floats = (x for x in self._forward_inputs if x.name in FLOAT_INPUTS)
        gradients = (x._replace(name=f"d_{x.name}", made=x.name in wanted) for x in floats)
        return *gradients, Operand("packed", DST, Role.PER_HEAD, constant=True, made=self._visits_sources)

    @property
    def _visits_sources(self) -> bool:
        return bool({"k", "v"} & set(self.wanted.split()))

    def results(self, signature: Signature) -> tuple[Result | None, ...]:
        dtype, heads, _, width = self.widths(signature)
        # A gradient is like its input. `v` may be absent, since its own gradient does not read it.
        like: dict[str, Any] = {f"d_{name}": entry for name, entry in zip(self.input_names, signature)}
        like.update(d_v=((heads, width), dtype), packed=((heads, 4), accumulator(dtype)))
        return tuple(Result(out.rows, *like[out.name]) if out.made else None for out in self.outputs)

    def _targets_walk(self, signature: Signature) -> bool:
        """Whether the pass over targets has to visit their edges."""
        has = self.present(signature)
        return bool(has & {"d_att", "d_edge_x", "d_edge_score"}) or ("d_q" in has and "jacobian" not in has)

    def passes(self, signature: Signature) -> tuple[Pass, ...]:
        walk = Walk.SORTED if self._targets_walk(signature) else Walk.ROWS
        total = "d_att" if "att" in self.wanted.split() else None
        targets = self._pass("targets", signature, True, walk=walk, total=total)
        sources = self._pass("sources", signature, True, transposed=True, state_vectors=2, state_scalars=1)
        return (targets, sources) if self._visits_sources else (targets,)

    def options(self, signature: Signature) -> dict[str, int | str]:
        return {**super().options(signature), "BACKWARD": True, "TARGETS_WALK": self._targets_walk(signature)}

    def saves(self, needs: Collection[str]) -> Iterable[str]:
        return *_FORWARD_INPUTS, "g", "g_attention"

    def _unfused_backward(self, xp: Library, graph: Structure, inputs: Named) -> Named:
        primal, g = {name: inputs.get(name) for name in _FORWARD_INPUTS}, inputs["g"]
        if self.kind != "gatv2" and primal["v"] is None:  # not saved, because no wanted gradient depends on it
            primal["v"] = xp.full((graph.num_src, *g.shape[1:]), 0, xp.dtype(g))
        grads = {"out": g, "attention": inputs.get("g_attention")}
        found = pull_back(xp, lambda xp, x: self.unfused(xp, graph, x), primal, self.wanted.split(), grads)
        return {f"d_{name}": gradient for name, gradient in found.items()}

    def backward(self, xp: Library, graph: Structure, saved: Named, grads: Named, needs: Collection[str]) -> Named:
        return pull_back(xp, lambda xp, x: self._unfused_backward(xp, graph, x), saved, needs, grads)

    def tangent(self, xp: Library, graph: Structure, values: Named, tangents: Named) -> Named:
        inputs = {name: values.get(name) for name in self.saves(tangents)}
        return push_forward(xp, lambda xp, x: self._unfused_backward(xp, graph, x), inputs, tangents)
