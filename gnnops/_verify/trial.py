"""Runs one case on one graph and device, and compares every element with the oracle's."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

import gnnops

from . import calculus, oracle
from .calculus import Term
from .cases import Case, draw
from .devices import Device
from .graphs import ExampleGraph
from .message import message

_ROUNDOFF = {"float64": 2.0**-53, "float32": 2.0**-24, "float16": 2.0**-11, "bfloat16": 2.0**-8}
#: Below this a type loses digits, or a GPU flushes it to zero.
_FLOOR = {"float64": 1e-290, "float32": 1e-32, "float16": 2.0**-24, "bfloat16": 1e-32}
SEED = 0x1234_5678_9ABC


class Mismatch(AssertionError):
    """A result differs from the oracle's."""


def parts(result: Any) -> tuple[Any, ...]:
    return result if isinstance(result, tuple) else (result,)


def kept_edges(edges: int, heads: int, p: float, seed: Any, device: Device | None = None) -> Any:
    """What attention dropout keeps, `[edges, heads]`, read off a graph with one edge for each target."""
    device = device or Device()
    graph = gnnops.Graph(device.put(np.zeros(edges, int)), device.put(np.arange(edges)), (1, edges))
    x, src_score, dst_score = (device.put(np.ones(shape)) for shape in ((1, heads, 1), (1, heads), (edges, heads)))
    return device.get(gnnops.gat(graph, x, src_score, dst_score, dropout=p, seed=seed))[:, :, 0] != 0


class Trial:
    """`inputs` replaces some of the random arrays, and `graph` the plain `Graph` of `edges`."""

    def __init__(
        self,
        case: Case,
        edges: ExampleGraph,
        device: Device,
        seed: int = 0,
        inputs: dict[str, Any] | None = None,
        graph: gnnops.Graph | None = None,
    ) -> None:
        self.rng = np.random.default_rng(seed)
        if case.weighted and edges.weight is None:
            edges = dataclasses.replace(edges, weight=np.abs(draw(self.rng, (edges.num_edges,), case.dtype)))
        self.case, self.edges, self.device = case, edges, device
        self.inputs = {**case.inputs(edges, self.rng), **(inputs or {})}
        self.arrays = {name: device.put(x, case.type_of(name)) for name, x in self.inputs.items()}
        self.function: Any = message if case.operator == "message" else getattr(gnnops, case.operator)
        self.fixed = {**case.options, **self._structure(graph)}
        self.terms = {name: Term(x) for name, x in self.inputs.items()}
        with np.errstate(all="ignore"):
            formula = getattr(oracle, case.operator)
            self.expected = parts(formula(edges, **self.terms, **case.options, **self._dropout()))
        self.floats = [x for x in self.expected if isinstance(x, Term)]
        #: How many roundings of the accumulator's type an element may be off by, relative to its mass.
        self.roundings = 8 * (1 + max(x.exponent for x in self.floats)) + 2 * edges.max_degree**0.5

    def _structure(self, graph: gnnops.Graph | None) -> dict[str, Any]:
        case, edges, put = self.case, self.edges, self.device.put
        if case.operator == "dropout":
            return {}
        if case.operator == "scatter":
            index = put(edges.dst)
            return {
                "index": index,
                "size": edges.num_dst,
                "strategy": case.strategy,
                "validate": edges.complete,
            }
        if case.operator in ("segment_reduce", "segment_matmul"):
            return {"indptr": put(edges.indptr), "validate": edges.complete}
        graph = graph or self.device.graph(edges, strategy=case.strategy)
        if case.operator == "rgcn":
            count = len(self.inputs["weight"])
            graph = graph.with_types(put(edges.types(count)), count)
        return {"graph": graph}

    def _dropout(self) -> dict[str, Any]:
        """Masks come from other calls on the host, since only the seed and the position may decide them."""
        options, first = self.case.options, next(iter(self.inputs.values()))
        if "p" in options:
            kept = gnnops.dropout(np.ones(first.shape), options["p"], seed=SEED)[1]
        elif options.get("dropout"):
            rows = self.edges.num_edges + (self.edges.num_dst if options.get("self_loops") else 0)
            kept = kept_edges(rows, first.shape[1], options["dropout"], SEED)
        else:
            return {}
        self.fixed["seed"] = SEED
        return {"kept": kept}

    def call(self) -> tuple[Any, ...]:
        return parts(self.function(**self.arrays, **self.fixed))

    def check_values(self) -> None:
        self.compare_results(self.call())

    def check_gradients(self, wrt: Sequence[str] | None = None) -> None:
        names = tuple(self.arrays if wrt is None else wrt)
        result, pullback = gnnops.vjp(self.function, wrt=names, **self.arrays, **self.fixed)
        self.compare_results(parts(result))
        seeds = {x: draw(self.rng, x.shape, self.case.dtype) for x in self.floats}
        given = [self.device.put(g, self.case.dtype) for g in seeds.values()]
        found = pullback(tuple(given) if len(given) > 1 else given[0])
        with np.errstate(all="ignore"):
            expected = calculus.gradients(seeds, [self.terms[name] for name in names])
        for name, gradient, term in zip(names, found, expected, strict=True):
            self._compare(f"the gradient of {name}", gradient, term, self.case.type_of(name), stored=2)
        self._unchanged([*zip(given, seeds.values())])

    def check_tangents(self, wrt: Sequence[str] | None = None) -> None:
        moves = {n: draw(self.rng, self.terms[n].shape, self.case.type_of(n)) for n in wrt or self.arrays}
        given = {name: self.device.put(t, self.case.type_of(name)) for name, t in moves.items()}
        result, found = gnnops.jvp(self.function, (), given, **self.arrays, **self.fixed)
        self.compare_results(parts(result))
        with np.errstate(all="ignore"):
            expected = calculus.tangents({self.terms[name]: t for name, t in moves.items()}, self.floats)
        for at, (tangent, term) in enumerate(zip([t for t in parts(found) if t is not None], expected, strict=True)):
            self._compare(f"the tangent of result {at}", tangent, term, self.case.dtype, stored=4)
        self._unchanged([*zip(given.values(), moves.values())])

    def compare_results(self, found: tuple[Any, ...]) -> None:
        for at, (result, expected) in enumerate(zip(found, self.expected, strict=True)):
            if isinstance(expected, Term):
                self._compare(f"result {at}", result, expected, self.case.dtype, stored=0)
            elif expected is None:
                self._require(result is None, f"result {at} is an array; expected None")
            else:
                result = self.device.get(result)
                self._require(result.dtype.kind == expected.dtype.kind, f"result {at} has type {result.dtype}")
                self._within(f"result {at}", result.astype(np.int64), expected.astype(np.int64), 0)
        self._unchanged([])

    def _compare(self, what: str, result: Any, expected: Term, dtype: str, stored: int) -> None:
        """A half result is rounded once. A derivative may pass through `stored` half arrays before that."""
        found, features = self.device.get(result), self.case.dtype
        self._require(found.dtype.name == dtype, f"{what} has type {found.dtype}; expected {dtype}")
        share = self.roundings * _ROUNDOFF["float64" if features == "float64" else "float32"]
        share += stored * _ROUNDOFF[features]
        tolerance = share * expected.mass + _ROUNDOFF[dtype] * np.abs(expected.value)
        self._within(what, found.astype(np.float64), expected.value, tolerance + (1 + stored) * _FLOOR[features])

    def _within(self, what: str, found: Any, expected: Any, tolerance: Any) -> None:
        self._require(found.shape == expected.shape, f"{what} has shape {found.shape}; expected {expected.shape}")
        with np.errstate(invalid="ignore"):
            close = np.isfinite(expected) & (np.abs(found - expected) <= tolerance)
        wrong = np.argwhere(~(close | (found == expected) | (np.isnan(found) & np.isnan(expected))))
        if len(wrong):
            at = tuple(wrong[0].tolist())
            self._require(
                False,
                f"{what} is {found[at]:.9g} at {list(at)}; expected {expected[at]:.9g} within "
                f"{np.broadcast_to(tolerance, found.shape)[at]:.2g} ({len(wrong)} of {found.size} are wrong)",
            )

    def _unchanged(self, more: list[tuple[Any, Any]]) -> None:
        for array, before in [*zip(self.arrays.values(), self.inputs.values()), *more]:
            self._within("an input after the call", self.device.get(array).astype(np.float64), before, 0)

    def _require(self, condition: bool, message: str) -> None:
        if not condition:
            raise Mismatch(f"{self.case} on the graph '{self.edges.name}': {message}")
