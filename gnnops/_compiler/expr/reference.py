"""Expressions in plain NumPy and float64, with every value stored for every edge."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from gnnops._compiler.expr.leaves import PLACE, SEED, kind_of, slot_of
from gnnops._compiler.expr.nodes import TABLE, Expr, walk
from gnnops._operators.declarations import DST, EDGE, ONE, SRC
from gnnops._operators.kept_edges import KeptEdges


class Groups:
    """The edges, grouped by one of their ends. Values have a row for each edge, and results one for each group."""

    def __init__(self, index: Any, ids: Any, count: int) -> None:
        self.index, self.ids = index, ids
        self.count = np.bincount(index, minlength=count)

    def _reduce(self, function: np.ufunc, x: Any, start: float) -> Any:
        result = np.full((len(self.count), *x.shape[1:]), start, np.float64)
        function.at(result, self.index, x)
        return result

    def _counts_like(self, x: Any) -> Any:
        return self.count.reshape(-1, *[1] * (x.ndim - 1))

    def sum(self, x: Any) -> Any:
        return self._reduce(np.add, x, 0)

    def max(self, x: Any) -> Any:
        return np.where(self._counts_like(x) > 0, self._reduce(np.maximum, x, -np.inf), 0)

    def top(self, x: Any) -> Any:
        top = self._reduce(np.fmax, x, -np.inf)
        return np.where(top == -np.inf, 0, top)

    def winner(self, x: Any) -> Any:
        wins = (x == self.max(x)[self.index]) | np.isnan(x)
        ids = np.where(wins, self.ids.reshape(-1, *[1] * (x.ndim - 1)), np.inf)
        return np.where(self._counts_like(x) > 0, self._reduce(np.minimum, ids, np.inf), -1)

    def ties(self, x: Any) -> Any:
        return self.sum(x == self.max(x)[self.index])

    def exactly(self, function: np.ufunc, x: Any) -> Any:
        """The sum, maximum or minimum of int64 values; 0 for an empty group."""
        result = np.zeros((len(self.count), *x.shape[1:]), np.int64)
        if function is not np.add:
            result[self.index] = x
        function.at(result, self.index, x)
        return result

    def centred(self, x: Any) -> Any:
        """Measured from one of the group's values first, so that equal values give exactly 0."""
        shifted = x - self.max(x)[self.index]
        return shifted - (self.sum(shifted) / self._counts_like(x))[self.index]


class EdgeValues:
    """The edges that were not dropped, and the inputs by slot."""

    def __init__(self, edges: KeptEdges, inputs: Mapping[int, Any]) -> None:
        self.ends, self.ids, self.rows, self.inputs = {SRC: edges.src, DST: edges.dst}, edges.ids, edges.rows, inputs

    @classmethod
    def of_head(cls, edges: KeptEdges, leaves: Sequence[Expr], operands: Iterable[Any], head: int) -> EdgeValues:
        """With one head of an operator's inputs."""
        inputs = {}
        for leaf, x in zip(leaves, operands):
            x = x[:, 0 if kind_of(leaf) == PLACE else head]
            x = x.copy().view(np.uint32).reshape(1, 2) if kind_of(leaf) == SEED else x
            inputs[slot_of(leaf)] = x.reshape(x.size // max(leaf.size, 1), leaf.size) if leaf.rows == TABLE else x
        return cls(edges, inputs)

    def groups(self, end: int) -> Groups:
        return Groups(self.ends[end], self.ids, self.rows[end])

    def of(self, node: Expr, value: Any, rows: int = EDGE) -> Any:
        """The value of `node` at these rows."""
        if node.rows == rows:
            return value
        if node.rows == ONE:
            return np.broadcast_to(value, (len(self.ids) if rows == EDGE else self.rows[rows], *node.shape))
        return value[self.ends[node.rows]]

    def aligned(self, node: Expr, values: Sequence[Any]) -> list[Any]:
        return [self.of(arg, value, node.rows) for arg, value in zip(node.args, values)]


def evaluate(outputs: Sequence[Expr], edges: EdgeValues, precision: str = "float64") -> list[Any]:
    """Each output as `[rows, ...]`. One with a row for each edge is 0 for the dropped ones.

    Every float is rounded to `precision`, so that a value equals what another program has stored of it.
    """
    values: dict[Expr, Any] = {}
    with np.errstate(all="ignore"):
        for node in walk(outputs):
            value = node.op.evaluate(node, edges, *(values[arg] for arg in node.args))
            values[node] = value if node.is_word else value.astype(precision).astype(np.float64)
    results = []
    for output in outputs:
        value = values[output]
        if output.rows == EDGE:
            value = np.zeros((edges.rows[EDGE], *output.shape))
            value[edges.ids] = values[output]
        results.append(value)
    return results
