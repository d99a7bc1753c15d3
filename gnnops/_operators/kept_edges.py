"""A graph in plain NumPy, for the operators' reference formulas."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from gnnops._arrays.arrays import Array
from gnnops._operators.declarations import DST, EDGE, EDGE_AND_LOOP


class KeptEdges:
    """The edges that were not dropped, with their ids. `rows` is what `row_counts` gives."""

    def __init__(self, src: Array, dst: Array, ids: Array, rows: Sequence[int]) -> None:
        self.src, self.dst, self.ids, self.rows = src, dst, ids, rows

    def sum(self, values: Array, end: int = DST) -> Array:
        """One value for each edge, summed by target or by source."""
        import scipy.sparse  # slow to import, and the compiled back ends never come here

        index, count = self.dst if end == DST else self.src, len(self.ids)
        ones = np.ones(count, np.int8 if values.dtype.kind == "i" else np.float64)  # integers stay exact
        incidence = scipy.sparse.csr_array((ones, (index, np.arange(count))), (self.rows[end], count))
        total = incidence @ values.reshape(count, math.prod(values.shape[1:]))
        return total.reshape(self.rows[end], *values.shape[1:])

    def count(self) -> Array:
        """How many edges enter each target."""
        return self.sum(np.ones(len(self.ids)))

    def extreme(self, function: np.ufunc, values: Array, start: float) -> Array:
        """The maximum or minimum by target."""
        result = np.full((self.rows[DST], *values.shape[1:]), start, values.dtype)
        function.at(result, self.dst, values)
        return result

    def spread(self, values: Array, rows: int = EDGE) -> Array:
        """The values at their edges' ids, with 0 for a dropped edge."""
        result = np.zeros((self.rows[EDGE_AND_LOOP], *values.shape[1:]))
        result[self.ids] = values
        return result[: self.rows[rows]]

    def softmax(self, scores: Array) -> tuple[Array, Array]:
        """The softmax by target, and each target's log-sum-exp."""
        shift = self.extreme(np.fmax, scores, np.finfo(np.float64).min)
        terms = np.exp(scores - shift[self.dst])
        denominator = self.sum(terms)
        return terms * np.where(denominator == 0, 0, 1 / denominator)[self.dst], shift + np.log(denominator)

    def looped(self) -> KeptEdges:
        """The edges without their loops, followed by one loop for each node."""
        nodes, kept = np.arange(self.rows[DST]), self.src != self.dst
        parts = (self.src, nodes), (self.dst, nodes), (self.ids, self.rows[EDGE] + nodes)
        src, dst, ids = (np.concatenate([listed[kept], added]) for listed, added in parts)
        return KeptEdges(src, dst, ids, self.rows)
