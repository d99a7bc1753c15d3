"""GCN's weights where they are constant, in one launch, because a mini-batch needs them anew at every step."""

import dataclasses
import functools

import numpy as np

from gnnops._operators.base import Named, Operator
from gnnops._operators.declarations import DST, EDGE, Operand, Pass, Role, Signature, Walk
from gnnops._operators.kept_edges import KeptEdges


@dataclasses.dataclass(frozen=True)
class GcnWeights(Operator):
    """Each weight over the roots of its two ends' in-degrees, on a square graph. It has no derivatives.

    `scale` is working space.
    """

    #: Of the loop that a node without one is given; 0 for none.
    loop_weight: float
    dtype: str

    kernel = "gcn_weights"
    vocabulary = ("math",)
    inputs = (Operand("weight", EDGE, Role.PER_HEAD, constant=True),)

    @functools.cached_property
    def outputs(self) -> tuple[Operand, ...]:
        return (
            Operand("edge_weight", EDGE, Role.PER_HEAD, constant=True),
            Operand("self_weight", DST, Role.PER_HEAD, constant=True, made=self.loop_weight != 0),
            Operand("degree", DST, Role.PER_HEAD, constant=True),
            Operand("scale", DST, Role.PER_HEAD, constant=True),
        )

    def widths(self, signature: Signature) -> tuple[str, int, int, int]:
        return self.dtype, 1, 1, 1

    def passes(self, signature: Signature) -> tuple[Pass, ...]:
        return Pass("sum_degrees", state_vectors=0, state_scalars=2), Pass("scale_edges", Walk.UNSORTED)

    def scalars(self) -> dict[str, float]:
        return {"loop_weight": self.loop_weight}

    def reference(self, edges: KeptEdges, x: Named) -> Named:
        weight = np.ones((len(edges.ids), 1)) if x["weight"] is None else x["weight"][edges.ids]
        has_loop = edges.sum((edges.src == edges.dst).astype(np.float64)[:, None]) > 0
        loop = np.where(has_loop, 0, self.loop_weight)
        degree = edges.sum(weight) + loop
        scale = np.where(degree == 0, 0, degree**-0.5)
        edge_weight = edges.spread(scale[edges.src] * weight * scale[edges.dst])
        return {"edge_weight": edge_weight, "self_weight": scale * loop * scale, "degree": degree}
