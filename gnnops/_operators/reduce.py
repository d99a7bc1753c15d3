"""Reducing messages over each row's edges, and computing one value for each edge.

The two are each other's derivatives, so both differentiate to any order.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Collection, Iterable

from gnnops._arrays.arrays import Array
from gnnops._arrays.dtypes import FLOATS, WIDEST_HEAD, accumulator
from gnnops._operators import reduce_reference
from gnnops._operators.base import Library, Named, Operator, cast, column, total
from gnnops._operators.declarations import DST, EDGE, SRC, Operand, Pass, Role, Signature, Walk
from gnnops._operators.degree import Degree
from gnnops._operators.kept_edges import KeptEdges
from gnnops._structure.structure import Structure


def _winner(at_src: bool) -> Operand:
    return Operand("winner", SRC if at_src else DST, Role.INDICES)


def _edge_vectors(present: Collection[str]) -> int:
    return 1 + ("edge_x" in present) + ("winner" in present)


@dataclasses.dataclass(frozen=True)
class Reduce(Operator):
    """`out[i] = reduce(message[e]) + self_weight[i] * x[i]`.

    A message is `x[src]`, `edge_x[e]`, `weight[e] * x[src]`, or `combine(x[src], edge_x[e])`, and then
    perhaps rectified. With `winner`, a feature counts only where `winner` names the edge: that is the
    derivative of a max.
    """

    reduce: str = "sum"
    combine: str = "mul"
    relu: bool = False
    #: Whether a max or min also gives the winning edge.
    arg: bool = False
    #: Whether `winner` has a row for each source rather than each target.
    winner_at_src: bool = False
    #: Whether `weight` is in row order. Only a launch sets this.
    ordered: bool = False
    #: What joins every row's max or min, and wins its ties. The features' type holds it exactly.
    initial: float | None = None

    kernel = "reduce"
    divisible = True

    @functools.cached_property
    def inputs(self) -> tuple[Operand, ...]:
        return (
            Operand("x", SRC),
            Operand("weight", EDGE, Role.PER_HEAD),
            Operand("edge_x", EDGE),
            Operand("self_weight", DST, Role.PER_HEAD),
            _winner(self.winner_at_src),
        )

    @functools.cached_property
    def outputs(self) -> tuple[Operand, ...]:
        return Operand("out", DST), Operand("arg", DST, Role.INDICES, made=self.arg)

    def passes(self, signature: Signature) -> tuple[Pass, ...]:
        present, (dtype, *_) = self.present(signature), self.widths(signature)
        sums = self.reduce in ("sum", "mean")
        stores_the_sum = self.reduce == "sum" and "self_weight" not in present and dtype == accumulator(dtype)
        edge_vectors = _edge_vectors(present)
        gathers_only = "x" in present and edge_vectors == 1
        step = Pass(
            "reduce",
            state_vectors=1 + self.arg,
            state_scalars=1,
            scatters=sums and dtype in FLOATS,
            scatter_into="out" if stores_the_sum else None,
            reads_count=self.reduce != "sum",
            edge_vectors=edge_vectors,
            resident_blocks=6 - ("self_weight" in present) if sums and edge_vectors == 1 else 4,
            plain=gathers_only and not self.arg,
            staged="x" if gathers_only else None,
        )
        return (step,)

    def gathered(self, signature: Signature) -> Collection[str]:
        return [step.staged for step in self.passes(signature) if step.staged]

    def options(self, signature: Signature) -> dict[str, int | str]:
        return {
            "REDUCE": self.reduce.upper(),
            "COMBINE": self.combine.upper(),
            "RELU": self.relu,
            "WINNER_AT_SRC": self.winner_at_src,
            "ORDERED": self.ordered,
            "INITIAL": self.initial is not None,
        }

    def scalars(self) -> dict[str, float]:
        return {"initial": 0 if self.initial is None else self.initial}

    @functools.cached_property
    def in_row_order(self) -> tuple[int, Operator] | None:
        return self.input_names.index("weight"), dataclasses.replace(self, ordered=True)

    def reference(self, edges: KeptEdges, x: Named) -> Named:
        return reduce_reference.reduce(edges, x, self.reduce, self.combine, self.relu, self.winner_at_src, self.initial)

    def for_gradients(self, needs: Collection[str]) -> Operator:
        return dataclasses.replace(self, arg=True) if self.reduce in ("max", "min") else self

    def saves(self, needs: Collection[str]) -> Iterable[str]:
        names = ["winner", "arg"]
        if self.relu:
            return [*names, "x", "edge_x"]
        if self.combine == "mul":  # the gradient of each factor reads the others
            if "x" in needs:
                names += ["weight", "edge_x", "self_weight"]
            if any(name != "x" for name in needs):
                names.append("x")
        return names

    def backward(self, xp: Library, graph: Structure, saved: Named, grads: Named, needs: Collection[str]) -> Named:
        g, x, edge_x = grads["out"], saved.get("x"), saved.get("edge_x")
        dtype = xp.dtype(g)
        wide = accumulator(dtype)
        if self.reduce == "mean":
            # Dividing in half precision would underflow on long rows.
            count = xp.base.astype(Degree()(xp.base, graph), wide)
            g = xp.mul(xp.astype(g, wide), column(xp.base, 1 / xp.base.where(count > 0, count, 1)))
            x, edge_x = cast(xp, x, wide), cast(xp, edge_x, wide)
        winner, at_src = self._winner(saved)
        found = {}
        if self.relu:
            gate = EdgeMap(f"gate_{self.combine}", at_src)
            gated = gate(xp, graph, src_x=x, dst_x=g, edge_x=edge_x, winner=winner)
            multiplies = self.combine == "mul" and x is not None
            if "x" in needs:
                found["x"] = SUM(xp, graph.reverse(), edge_x=xp.mul(gated, edge_x) if multiplies else gated)
            if "edge_x" in needs:
                found["edge_x"] = EdgeMap("mul")(xp, graph, src_x=x, edge_x=gated) if multiplies else gated
        elif "x" in needs:
            back = SUM if winner is None else Reduce(winner_at_src=not at_src)
            factors = saved.get("weight"), edge_x, saved.get("self_weight")
            found["x"] = xp.apply(back, graph.reverse(), g, *factors, winner)[0]
        if "edge_x" in needs and not self.relu:
            found["edge_x"] = EdgeMap("mul", at_src)(xp, graph, src_x=x, dst_x=g, winner=winner)
        found = {name: xp.astype(gradient, dtype) for name, gradient in found.items()}
        if "weight" in needs:
            found["weight"] = EdgeMap("dot", at_src)(xp, graph, src_x=x, dst_x=g, winner=winner)
        if "self_weight" in needs:
            found["self_weight"] = xp.sum(xp.mul(xp.astype(x, wide), xp.astype(g, wide)), 2)
        return found

    def tangent(self, xp: Library, graph: Structure, values: Named, tangents: Named) -> Named:
        winner, at_src = self._winner(values)
        linear = Reduce("mean" if self.reduce == "mean" else "sum", self.combine, winner_at_src=at_src)
        if self.relu:
            message = EdgeMap(self.combine)
            ends = {"src_x": values.get("x"), "edge_x": values["edge_x"]}
            moved = message.tangent(xp, graph, ends, {_AS_EDGE_MAP[n]: t for n, t in tangents.items()})["out"]
            moved = xp.where(xp.raw(message(xp, graph, **ends)) > 0, moved, 0)
            return {"out": linear(xp, graph, edge_x=moved, winner=winner)}
        if self.combine == "add":
            return {"out": linear(xp, graph, **tangents, winner=winner)}
        factors = {name: values.get(name) for name in ("x", "weight", "edge_x")}
        terms = []
        for name, moved in tangents.items():
            if name == "self_weight":
                x = values["x"]
                terms.append(xp.astype(xp.mul(xp.astype(x, xp.dtype(moved)), column(xp, moved)), xp.dtype(x)))
            else:
                own = values.get("self_weight") if name == "x" else None
                terms.append(linear(xp, graph, **{**factors, name: moved}, self_weight=own, winner=winner))
        return {"out": total(xp, terms)}

    def _winner(self, values: Named) -> tuple[Array, bool]:
        if self.reduce in ("max", "min"):
            return values["arg"], False
        return values.get("winner"), self.winner_at_src


SUM = Reduce()
_AS_EDGE_MAP = {"x": "src_x", "edge_x": "edge_x"}


@dataclasses.dataclass(frozen=True)
class EdgeMap(Operator):
    """`out[e]` from those of `src_x[src]`, `dst_x[dst]` and `edge_x[e]` that are present.

    `add` sums them and `mul` multiplies at most two. `sub` and `dot` take the two ends. `gate_add` and
    `gate_mul` give `dst_x` where the other two add or multiply to something positive, which is the
    derivative of a rectified message. `winner` is as in `Reduce`, and goes with products and gates.
    """

    operation: str
    winner_at_src: bool = False

    kernel = "edge_map"

    @functools.cached_property
    def inputs(self) -> tuple[Operand, ...]:
        return Operand("src_x", SRC), Operand("dst_x", DST), Operand("edge_x", EDGE), _winner(self.winner_at_src)

    @functools.cached_property
    def outputs(self) -> tuple[Operand, ...]:
        return (Operand("out", EDGE, Role.PER_HEAD if self.operation == "dot" else Role.FEATURES),)

    @functools.cached_property
    def divisible(self) -> bool:
        return self.operation != "dot"

    def passes(self, signature: Signature) -> tuple[Pass, ...]:
        # A dot product mostly reads, and going row by row loads each target once. The others mostly write, and
        # going in the caller's order writes their result from start to end.
        walk = Walk.SORTED if self.operation == "dot" else Walk.UNSORTED
        edge_vectors = _edge_vectors(self.present(signature))
        return (Pass("edge_map", walk, merges=False, scatters=True, edge_vectors=edge_vectors),)

    def options(self, signature: Signature) -> dict[str, int | str]:
        return {"OPERATION": self.operation.upper(), "WINNER_AT_SRC": self.winner_at_src}

    def reference(self, edges: KeptEdges, x: Named) -> Named:
        return reduce_reference.edge_map(edges, x, self.operation, self.winner_at_src)

    def __call__(self, xp: Library, graph: Structure | None, /, **inputs: Array) -> Array:
        """A dot product that is too wide for one head is the sum of several equal parts."""
        if self.operation != "dot" or inputs["src_x"].shape[2] <= WIDEST_HEAD:
            return super().__call__(xp, graph, **inputs)
        _, heads, width = inputs["src_x"].shape
        parts = next(n for n in range(-(-width // WIDEST_HEAD), width + 1) if width % n == 0)
        shape = heads * parts, width // parts
        split = {
            name: (xp.base if name == "winner" else xp).reshape(x, (x.shape[0], *shape))
            for name, x in inputs.items()
            if x is not None
        }
        out = super().__call__(xp, graph, **split)
        return xp.sum(xp.reshape(out, (out.shape[0], heads, parts)), 2)

    def saves(self, needs: Collection[str]) -> Iterable[str]:
        if self.operation in ("add", "sub"):
            return ()
        if self.operation.startswith("gate"):
            return "winner", "src_x", "edge_x"
        # The gradient of each factor reads the others.
        factors = (name for name in ("src_x", "dst_x", "edge_x") if any(other != name for other in needs))
        return ["winner", *factors]

    def backward(self, xp: Library, graph: Structure, saved: Named, grads: Named, needs: Collection[str]) -> Named:
        g, winner = grads["out"], saved.get("winner")
        src_x, dst_x, edge_x = (saved.get(name) for name in ("src_x", "dst_x", "edge_x"))
        if self.operation.startswith("gate"):
            message = EdgeMap(self.operation.removeprefix("gate_"))(xp, graph, src_x=src_x, edge_x=edge_x)
            g = xp.where(xp.raw(message) > 0, g, 0)
            needs = [name for name in needs if name == "dst_x"]
            src_x = edge_x = None
        elif self.operation in ("add", "sub"):
            src_x = dst_x = edge_x = None
        found = {}
        if "edge_x" in needs:
            product = EdgeMap("mul", self.winner_at_src)
            found["edge_x"] = product(xp, graph, src_x=src_x, dst_x=dst_x, edge_x=g, winner=winner)
        if "src_x" in needs or "dst_x" in needs:
            factor = (
                {"weight": g} if self.operation == "dot" else {"edge_x": g if edge_x is None else xp.mul(g, edge_x)}
            )
        if "src_x" in needs:
            back = Reduce(winner_at_src=winner is not None and not self.winner_at_src)
            found["src_x"] = back(xp, graph.reverse(), x=dst_x, winner=winner, **factor)
        if "dst_x" in needs:
            gradient = Reduce(winner_at_src=self.winner_at_src)(xp, graph, x=src_x, winner=winner, **factor)
            found["dst_x"] = xp.astype(xp.mul(gradient, -1), xp.dtype(g)) if self.operation == "sub" else gradient
        return found

    def tangent(self, xp: Library, graph: Structure, values: Named, tangents: Named) -> Named:
        if self.operation in ("add", "sub"):
            return {"out": self(xp, graph, **tangents)}
        factors = {name: values.get(name) for name in self.input_names}
        names = [name for name in tangents if name == "dst_x" or not self.operation.startswith("gate")]
        return {"out": total(xp, (self(xp, graph, **{**factors, name: tangents[name]}) for name in names))}
