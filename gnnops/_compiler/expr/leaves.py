"""The operations with no arithmetic: inputs, numbers, and what the graph itself knows."""

from __future__ import annotations

import struct
from collections.abc import Sequence
from typing import Any

import numpy as np

from gnnops._compiler.expr.nodes import TABLE, Expr, Operation, Shape
from gnnops._operators.declarations import DST, EDGE, ONE, SRC

# The kinds of array:
STORED = 0  # in the features' type
REAL = 1  # in the type that kernels compute in, which is float32 for halves
INDEX = 2  # words, as int32
PLACE = 3  # one int32 for each edge, which all heads share
SEED = 4  # the two words of a seed


class _Input(Operation):
    """A row of the array in a numbered slot. `attr` is the slot, the rows, the kind and then the shape."""

    def __call__(self, slot: int, rows: int, kind: int, shape: Shape) -> Expr:
        return self.node((), (slot, rows, kind, *shape))

    def shape(self, args: Sequence[Expr], attr: Shape) -> Shape:
        slot, rows, kind, *shape = attr
        if args or min(slot, *shape, 0) < 0 or rows not in (SRC, DST, EDGE, ONE, TABLE) or not STORED <= kind <= SEED:
            raise ValueError(f"an input is described as {attr}")
        return tuple(shape)

    def rows(self, args: Sequence[Expr], attr: Shape) -> int:
        return attr[1]

    def gives_words(self, args: Sequence[Expr], attr: Shape) -> bool:
        return attr[2] not in (STORED, REAL)

    def evaluate(self, node: Expr, edges: Any, *values: Any) -> Any:
        array = edges.inputs[slot_of(node)]
        array = array.reshape(len(array), *node.shape)
        return array[edges.ids] if node.rows == EDGE else array


class _Constant(Operation):
    """A number, kept as its 64 bits so that NaN equals itself."""

    def __call__(self, value: float) -> Expr:
        return self.node((), struct.unpack("q", struct.pack("d", value)))

    def shape(self, args: Sequence[Expr], attr: Shape) -> Shape:
        (bits,) = attr
        if args or not -(2**63) <= bits < 2**63:
            raise ValueError(f"a constant is described as {attr}")
        return ()

    def evaluate(self, node: Expr, edges: Any, *values: Any) -> Any:
        return np.array([number(node)])


class _Number(Operation):
    """The number of the edge, of its source or of its target, as an index."""

    def __call__(self, rows: int) -> Expr:
        return self.node((), (rows,))

    def shape(self, args: Sequence[Expr], attr: Shape) -> Shape:
        if args or attr not in ((SRC,), (DST,), (EDGE,)):
            raise ValueError(f"a row's number is described as {attr}")
        return ()

    def rows(self, args: Sequence[Expr], attr: Shape) -> int:
        return attr[0]

    def gives_words(self, args: Sequence[Expr], attr: Shape) -> bool:
        return True

    def evaluate(self, node: Expr, edges: Any, *values: Any) -> Any:
        return edges.ids if node.rows == EDGE else np.arange(edges.rows[node.rows])


class _Positions(Operation):
    """Each element's place in an array of the shape `attr`, as an index."""

    def shape(self, args: Sequence[Expr], attr: Shape) -> Shape:
        if args or min(attr, default=0) < 0:
            raise ValueError(f"positions are described as {attr}")
        return attr

    def gives_words(self, args: Sequence[Expr], attr: Shape) -> bool:
        return True

    def evaluate(self, node: Expr, edges: Any, *values: Any) -> Any:
        return np.arange(node.size).reshape(1, *node.shape)


class _Lookup(Operation):
    """The row of a table that an index names. There is one index for each edge; out of range, it reads the last."""

    def __call__(self, table: Expr, index: Expr) -> Expr:
        return self.node((table, index))

    def shape(self, args: Sequence[Expr], attr: Shape) -> Shape:
        table, index = args
        if table.rows != TABLE or index.op is not read or index.attr[1:] != (EDGE, PLACE):
            raise ValueError("a lookup needs a table, and one index for each edge")
        return table.shape

    def rows(self, args: Sequence[Expr], attr: Shape) -> int:
        return EDGE

    def gives_words(self, args: Sequence[Expr], attr: Shape) -> bool:
        return args[0].is_word

    def evaluate(self, node: Expr, edges: Any, *values: Any) -> Any:
        table, index = values
        return table[np.minimum(index.astype(np.uint32), len(table) - 1)]

    def push(self, node: Expr, tangents: Sequence[Expr | None]) -> Expr | None:
        return tangents[0] and self(tangents[0], node.args[1])


read = _Input("read")
constant = _Constant("constant")
row_number = _Number("row_number")
positions = _Positions("positions")
lookup = _Lookup("lookup")


def slot_of(leaf: Expr) -> int:
    return leaf.attr[0]


def kind_of(leaf: Expr) -> int:
    return leaf.attr[2]


def kind_for(node: Expr) -> int:
    """How a value is kept between passes."""
    return INDEX if node.is_word else REAL


def number(node: Expr) -> float | None:
    """The value of a constant; None for any other node."""
    return struct.unpack("d", struct.pack("q", node.attr[0]))[0] if node.op is constant else None
