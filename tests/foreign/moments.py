"""An operator that gnnops knows nothing of. docs/adding-an-operator.md walks through it."""

import dataclasses
from pathlib import Path

from gnnops._functions.derivatives import admit
from gnnops._graph.graph import structure_of
from gnnops._graph.weights import own_weights
from gnnops._operators.base import Operator
from gnnops._operators.declarations import DST, EDGE, ONE, SRC, Operand, Pass, Role
from gnnops._runtime import checks
from gnnops._runtime.entry import entry
from gnnops._runtime.prepared import prepared

POWERS = (1, 2, 3, 4)
HEADERS = (Path(__file__).with_suffix(".h"),)
INPUTS = (
    Operand("x", SRC),
    Operand("weight", EDGE, Role.PER_HEAD, constant=True),
    Operand("mask", SRC, Role.PER_HEAD, constant=True),
    Operand("gain", ONE, Role.WIDE_FEATURES),
)


def _factor(edges, x):
    return (x["weight"][edges.ids] * x["mask"][edges.src])[..., None]


@dataclasses.dataclass(frozen=True)
class Moments(Operator):
    """The sums of the first four powers of `gain * weight[e] * mask[src] * x[src]`."""

    kernel = "moments"
    headers = HEADERS
    divisible = True
    inputs = INPUTS
    outputs = tuple(Operand(f"m{power}", DST) for power in POWERS)

    def passes(self, signature):
        return (Pass("moments", state_vectors=4, scatters=True, resident_blocks=3),)

    def options(self, signature):
        return {"BACKWARD": False}

    def reference(self, edges, x):
        y = x["gain"] * _factor(edges, x) * x["x"][edges.src]
        return {f"m{power}": edges.sum(y**power) for power in POWERS}

    def saves(self, needs):
        return self.input_names

    def backward(self, xp, graph, saved, grads, needs):
        operands = [saved[name] for name in self.input_names] + [grads.get(name) for name in self.output_names]
        found = dict(zip(("x", "gain"), xp.apply(MomentsBackward(), graph, *operands)))
        return {name: found[name] for name in needs}


@dataclasses.dataclass(frozen=True)
class MomentsBackward(Operator):
    kernel = "moments_backward"
    headers = HEADERS
    divisible = True
    inputs = (*INPUTS, *(Operand(f"g{power}", DST) for power in POWERS))
    outputs = (Operand("d_x", SRC), Operand("d_gain", ONE, Role.WIDE_FEATURES))

    def passes(self, signature):
        return (Pass("moments_backward", transposed=True, total="d_gain", edge_vectors=4, resident_blocks=3),)

    def options(self, signature):
        return {"BACKWARD": True}

    def reference(self, edges, x):
        factor, source = _factor(edges, x), x["x"][edges.src]
        y = x["gain"] * factor * source
        given = (power for power in POWERS if x[f"g{power}"] is not None)
        d_y = sum(power * y ** (power - 1) * x[f"g{power}"][edges.dst] for power in given)
        return {"d_x": edges.sum(d_y * factor * x["gain"], SRC), "d_gain": (d_y * factor * source).sum(0)}


@entry
@prepared
def moments(graph, x, mask, gain):
    """`x` is `[num_src, D]`, `mask` `[num_src]` and `gain` `[D]`. The edge weights are the graph's own."""
    structure = structure_of(graph)
    xp, (x, mask, gain) = checks.arrays(structure, {"x": x, "mask": mask, "gain": gain})
    dtype, _ = checks.features(xp, {"x": x, "mask": mask, "gain": gain})
    checks.shape("x", x, "[num_src, width]", structure.num_src, None)
    sources, width = x.shape
    checks.shape("mask", mask, "[num_src]", sources)
    checks.shape("gain", gain, "[width]", width)
    outputs = xp.apply(
        Moments(),
        structure,
        xp.reshape(x, (sources, 1, width)),
        xp.reshape(own_weights(xp, graph._weights, dtype), (structure.num_edges, 1)),
        xp.reshape(mask, (sources, 1)),
        xp.reshape(gain, (1, 1, width)),
    )
    return tuple(xp.reshape(out, (structure.num_dst, width)) for out in outputs)


admit(moments)
