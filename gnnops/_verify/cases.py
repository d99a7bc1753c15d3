"""Calls to compare with the oracle: an operator, its arrays' shapes and its options, for any graph."""

from __future__ import annotations

import dataclasses
import math
from typing import Any, NamedTuple

import numpy as np

from .graphs import ExampleGraph

TYPES = ("float32", "float64", "float16", "bfloat16")

# Entries are multiples of 2 ** -bits up to 2 in size. Their products, and sums of three, are then exact, so
# that every precision agrees on ties and on the side of a kink.
_BITS = {"float32": 11, "float64": 25, "float16": 9, "bfloat16": 7}
_SCORES = ("edge_weight", "self_weight", "src_score", "dst_score", "edge_score", "att")


class Rows(NamedTuple):
    """An array's first axis, as a count or the name of one of the graph's, and its other axes."""

    length: str | int
    tail: tuple[int, ...]


def src(*tail: int) -> Rows:
    return Rows("num_src", tail)


def dst(*tail: int) -> Rows:
    return Rows("num_dst", tail)


def edge(*tail: int) -> Rows:
    return Rows("num_edges", tail)


def draw(rng: np.random.Generator, shape: tuple[int, ...], dtype: str) -> Any:
    """Float64 entries that `dtype` holds exactly."""
    steps = 2 ** _BITS[dtype]
    return rng.integers(-2 * steps, 2 * steps, shape, endpoint=True) / steps


@dataclasses.dataclass(frozen=True)
class Case:
    operator: str
    arrays: dict[str, Rows]
    options: dict[str, Any]
    dtype: str = "float32"
    #: The type of weights and scores, where it is not the features'.
    score_type: str | None = None
    #: Whether the graph holds constant weights.
    weighted: bool = False
    strategy: str = "gar"

    def but(self, **changes: Any) -> Case:
        return dataclasses.replace(self, **changes)

    def __str__(self) -> str:
        tails = {name: "x".join(map(str, rows.tail)) for name, rows in self.arrays.items()}
        arrays = [f"{name}:{tail}" if tail else name for name, tail in tails.items()]
        options = [name if value is True else f"{name}={value}" for name, value in self.options.items()]
        extras = [
            self.score_type,
            "weighted" if self.weighted else None,
            "gas" if self.strategy == "gas" else None,
        ]
        return "-".join(filter(None, [self.operator, self.dtype, *arrays, *options, *extras]))

    def type_of(self, name: str) -> str:
        return self.score_type if self.score_type and name in _SCORES else self.dtype

    def accepts(self, edges: ExampleGraph) -> bool:
        """Whether the call is legal on this graph."""
        is_gcn = self.operator in ("gcn", "gcn_norm")
        loops = self.options.get("self_loops", is_gcn) or "self_weight" in self.arrays
        return edges.square or not (loops or (is_gcn and self.options.get("degree") != "both"))

    def inputs(self, edges: ExampleGraph, rng: np.random.Generator) -> dict[str, Any]:
        inputs = {}
        for name, (count, tail) in self.arrays.items():
            x = draw(rng, (getattr(edges, count) if isinstance(count, str) else count, *tail), self.type_of(name))
            inputs[name] = np.abs(x) if name == "edge_weight" and self.operator != "spmm" else x
        return inputs


def case(operator: str, **arguments: Any) -> Case:
    arrays = {name: value for name, value in arguments.items() if isinstance(value, Rows)}
    return Case(operator, arrays, {name: value for name, value in arguments.items() if name not in arrays})


def gat(heads: int = 2, width: int = 8, **more: Any) -> Case:
    return case("gat", x=src(heads, width), src_score=src(heads), dst_score=dst(heads), **more)


def gatv2(heads: int = 2, width: int = 8, **more: Any) -> Case:
    return case("gatv2", src_x=src(heads, width), dst_x=dst(heads, width), att=Rows(heads, (width,)), **more)


def dot_attention(heads: int = 2, width: int = 8, **more: Any) -> Case:
    return case("dot_attention", **{"q": dst(heads, width), "k": src(heads, width), "v": src(heads, width), **more})


def rgcn(types: int = 5, matrix: tuple[int, ...] = (16, 16), **more: Any) -> Case:
    """`matrix` is `(D, F)`, or `(B, D/B, F/B)`."""
    return case("rgcn", x=src(math.prod(matrix[:-1])), weight=Rows(types, matrix), **more)


#: One call of each operator.
BASIC = (
    case("spmm", x=src(16), edge_weight=edge(), self_weight=dst()),
    case("aggregate", x=src(16), edge_x=edge(16), activation="relu"),
    case("sddmm", src_x=src(16), dst_x=dst(16)),
    case("edge_softmax", scores=edge(2)),
    case("gcn_norm", edge_weight=edge()),
    case("gcn", x=src(16)),
    gat(self_loops=True, dropout=0.25),
    gatv2(),
    dot_attention(),
    case("scatter", values=edge(16), reduce="max", return_arg=True),
    case("segment_reduce", values=edge(16), reduce="mean"),
    case("dropout", x=src(16), p=0.25),
    case("message", x=src(2, 4), y=dst(2, 4), edge_x=edge(4), w=Rows(4, (8,))),
    rgcn(edge_weight=edge()),
    case("segment_matmul", x=edge(16), weight=dst(16, 16)),
)

NAMED = {call.operator: call for call in BASIC}


def basic(*operators: str) -> tuple[Case, ...]:
    return tuple(NAMED[operator] for operator in operators)


#: The operators that `strategy="gas"` runs without sorting.
SCATTERED = tuple(
    call.but(strategy="gas")
    for call in (
        *basic("spmm", "sddmm", "edge_softmax", "gcn_norm", "gcn", "gat"),
        case("spmm", x=src(16), reduce="mean"),
        case("scatter", values=edge(16)),
    )
)
