"""Runs a jaxpr with kernels in the place of its messages, and does the same for the jaxprs nested in it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp

from gnnops._arrays.arrays import Array
from gnnops._compiler.expr.nodes import Unsupported
from gnnops._operators.declarations import EDGE
from gnnops.adapters.jax._capture._indices import joined, joins_indices
from gnnops.adapters.jax._capture._kernels import Kernels
from gnnops.adapters.jax._capture._launch import Graphs, Launch
from gnnops.adapters.jax._capture._messages import Messages
from gnnops.adapters.jax._capture._sizes import worthwhile_sizes
from gnnops.adapters.jax._capture._steps import Step, Value
from gnnops.adapters.jax._internals import apply_equation, is_closed, nested_jaxprs
from gnnops.adapters.jax._library import Jax

#: The primitives whose nested jaxprs are fused.
NESTING = ("jit", "remat2", "scan", "while", "cond", "shard_map", "custom_jvp_call")
_SPLIT = "arrays are split over devices; expected the call inside jax.shard_map"


class Program:
    """With `is_linear`, its arguments are tangents.

    Attributes:
        sizes: the numbers of edges that are worth fusing.
        refusals: for each of those that cannot be fused, the reason.
        steps: those that give an array, in order.
        nested: for each of those, the programs of its jaxprs.
    """

    def __init__(self, jaxpr: Any, xp: Jax, is_linear: bool = False) -> None:
        self.xp, self.messages, self._jaxpr = xp, Messages(jaxpr, is_linear), jaxpr
        self.sizes = worthwhile_sizes(self.messages, xp.device)
        self.launches: dict[Value, Launch] = {}
        is_split = any(y.shape and any(y.aval.sharding.spec) for step in self.messages.steps for y in step.outputs)
        self.refusals = dict.fromkeys(self.sizes if is_split else (), _SPLIT)
        for y, kernel in Kernels(self.messages, self.sizes).items():
            try:
                self.launches[y] = Launch(kernel, y, self.messages, xp.device != "cpu")
            except Unsupported as error:
                self.refusals[kernel.edges] = str(error)
        self.launches = {y: launch for y, launch in self.launches.items() if launch.kernel.edges not in self.refusals}
        self.steps, self._needed = self._leading_to(self.messages.outputs, self.launches, with_effects=True)
        self.nested = {
            step: {inner: Program(inner, xp, is_linear) for inner in nested_jaxprs(step.params)} for step in self.steps
        }
        self.fuses: bool = bool(self.launches) or any(map(self._has_kernels_inside, self.steps))

    def _has_kernels_inside(self, step: Step) -> bool:
        return step.name in NESTING and any(program.fuses for program in self.nested[step].values())

    def _leading_to(
        self, values: Sequence[Value], launches: dict[Value, Launch], with_effects: bool = False
    ) -> tuple[list[Step], set[Value]]:
        """The steps that `values` need, and all the values that those read."""
        steps, needed = [], set(values)
        for step in reversed(self.messages.steps):
            results = [y for y in step.outputs if y in needed]
            if results or (with_effects and not step.is_pure()):
                steps.append(step)
                needed.update(x for y in results if y in launches for x in launches[y].inputs)
                needed.update(() if results and all(y in launches for y in results) else step.inputs)
        return steps[::-1], needed

    def run(self, *arguments: Array) -> list[Array]:
        arrays, graphs = dict(zip(self.messages.inputs, arguments)), Graphs(self.xp)

        def array_of(value: Value) -> Array:
            if value in self.launches and value not in arrays:
                arrays[value] = self.launches[value].run(graphs, array_of)
            return arrays.get(value, value.constant)

        # Indices that are known are computed now, so that they are sorted once and not at every call.
        known = [end.ids for launch in self.launches.values() for end in launch.ends if end.ids.is_known]
        with self.xp.untraced():
            for step in self._leading_to(known, {})[0]:
                arrays.update(zip(step.outputs, apply_equation(step.equation, list(map(array_of, step.inputs)))))
        for step in self.steps:
            results = [y for y in step.outputs if y in self._needed and y not in self.launches and y not in arrays]
            if results or not step.is_pure():
                arrays.update(zip(step.outputs, self._applied(step, list(map(array_of, step.inputs)))))
            for y in (y for y in step.outputs if y in self._needed and y in self.launches):
                kernel = self.launches[y].kernel
                if not (kernel.rows == EDGE and kernel.target):  # which waits for its reader: the index may come later
                    array_of(y)
        return list(map(array_of, self.messages.outputs))

    def _applied(self, step: Step, arrays: Sequence[Array]) -> Sequence[Array]:
        if self.launches and joins_indices(step):
            return [joined(*arrays)]
        if not self._has_kernels_inside(step):
            return apply_equation(step.equation, arrays)
        programs, params = self.nested[step], step.params
        run = next(iter(programs.values())).run
        if step.name == "custom_jvp_call":
            return _with_rule(run, lambda *arrays: apply_equation(step.equation, arrays), self.xp)(*arrays)
        if step.name == "shard_map":
            specs = {name: params[name] for name in ("mesh", "in_specs", "check_vma")}
            axes = params.get("newly_manual_axes") or params["manual_axes"]
            return jax.shard_map(run, out_specs=list(params["out_specs"]), axis_names=axes, **specs)(*arrays)

        def replaced(x: Any) -> Any:
            return next((program.traced() for jaxpr, program in programs.items() if jaxpr is x), x)

        changed = {name: tuple(map(replaced, x)) if name == "branches" else replaced(x) for name, x in params.items()}
        return apply_equation(step.equation, arrays, **changed)

    def traced(self) -> Any:
        """Its jaxpr, with the kernels in it. A `jit` holds any new constants, since an open jaxpr cannot."""
        closed = jax.make_jaxpr(jax.jit(self.run))(*(x.aval for x in self.messages.inputs))
        return closed if is_closed(self._jaxpr) else closed.jaxpr


def _with_rule(fused: Callable[..., Any], original: Callable[..., Any], xp: Jax) -> Callable[..., Any]:
    """`fused` with the `custom_jvp` of `original`, which is fused too."""
    function = jax.custom_jvp(fused)

    @function.defjvp
    def rule(primals: Sequence[Array], tangents: Sequence[Array]) -> Any:
        closed = jax.make_jaxpr(lambda *tangents: jax.jvp(original, tuple(primals), tangents))(*tangents)
        program, count = Program(closed, xp, is_linear=True), len(closed.out_avals) // 2
        # A linear function is its own derivative, and the derivative of any kernel can be transposed.
        zeros = [t if t.dtype == jax.dtypes.float0 else jnp.zeros_like(t) for t in tangents]
        moving = [at for at, t in enumerate(tangents) if t.dtype != jax.dtypes.float0]

        def run(changed: dict[int, Array]) -> list[Array]:
            return program.run(*(changed.get(at, zero) for at, zero in enumerate(zeros)))

        values, moved = jax.jvp(run, ({at: zeros[at] for at in moving},), ({at: tangents[at] for at in moving},))
        return values[:count], moved[count:]

    return function
