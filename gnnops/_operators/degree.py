"""Counting each row's edges."""

import dataclasses

from gnnops._operators.base import Named, Operator
from gnnops._operators.declarations import DST, Operand, Pass, Result, Role, Signature, Walk
from gnnops._operators.kept_edges import KeptEdges


@dataclasses.dataclass(frozen=True)
class Degree(Operator):
    """`count[i]` is the number of edges that enter `i`."""

    kernel = "degree"
    inputs = ()
    outputs = (Operand("count", DST, Role.INDICES),)

    def widths(self, signature: Signature) -> tuple[str, int, int, int]:
        return "float32", 1, 1, 1

    def results(self, signature: Signature) -> tuple[Result | None, ...]:
        return (Result(DST, (1,), "int32"),)

    def passes(self, signature: Signature) -> tuple[Pass, ...]:
        return (Pass("degree", Walk.ROWS),)

    def scattered_passes(self, signature: Signature) -> tuple[Pass, ...]:
        return (Pass("scatter_degree", Walk.UNSORTED, fills=(("count", 0),)),)

    def reference(self, edges: KeptEdges, x: Named) -> Named:
        return {"count": edges.count()[:, None]}
