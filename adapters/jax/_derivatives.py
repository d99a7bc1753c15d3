"""Derivatives, from the operators' own statements.

JAX finds gradients by transposing tangents. So an operator's tangent is one linear primitive, which
evaluates as `op.tangent` and transposes as `op.backward`: `grad` never sees unfused attention.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from gnnops._arrays.arrays import Array
from gnnops.adapters.jax._internals import Primitive, is_undefined_primal, primitive_jvps, primitive_transposes
from gnnops.adapters.jax._kernel import GRAPH, Application, kernel_p
from gnnops.adapters.jax._primitives import define, is_zero, vary_alike, zero


class _Linear(NamedTuple):
    """An operator's derivative at one point. Its operands are what `at` names, and then the tangents."""

    #: Names the graph's parts and the values that the operator saves.
    at: Application
    #: The inputs that have tangents.
    moving: tuple[str, ...]
    #: The outputs that have tangents, with their shapes and types outside any `vmap`.
    outputs: tuple[tuple[str, Any], ...]
    #: For each `vmap`, innermost first, the axis of each saved operand: 0 or None. Tangents always have 0.
    mapped: tuple[tuple[int | None, ...], ...] = ()

    @property
    def device(self) -> str:
        return self.at.device

    def split(self, operands: Sequence[Any]) -> tuple[tuple[Any, ...], tuple[Any, ...]]:
        count = len(self.at.names)
        return tuple(operands[:count]), tuple(operands[count:])

    def vmapped(self, function: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
        for axes in self.mapped:
            function = jax.vmap(function, (axes, 0))
        return function

    def __repr__(self) -> str:
        return f"{self.at!r} by {' '.join(self.moving)}"


def _shapes(call: _Linear, *operands: Any) -> list[Any]:
    batch = operands[-1].shape[: len(call.mapped)]
    return [jax.ShapeDtypeStruct((*batch, *y.shape), y.dtype) for _, y in call.outputs]


def _push(call: _Linear, *operands: Array) -> list[Array]:
    def push(saved: Sequence[Array], tangents: Sequence[Array]) -> list[Array]:
        at, moving = call.at, dict(zip(call.moving, tangents))
        # The derivative does not depend on an input that is not saved, so any value stands in for it.
        values = {**{name: jnp.zeros_like(t) for name, t in moving.items()}, **at.named(saved)}
        moved = at.op.tangent(at.xp, at.graph(values), values, moving)
        found = (jnp.zeros(y.shape, y.dtype) if moved.get(n) is None else moved[n] for n, y in call.outputs)
        return vary_alike(found, *tangents)

    return call.vmapped(push)(*call.split(operands))


def _pull(cotangents: Sequence[Any], *operands: Any, call: _Linear) -> list[Array]:
    def pull(saved: Sequence[Array], grads: dict[str, Array]) -> dict[str, Array]:
        at, values = call.at, call.at.named(saved)
        return dict(at.op.backward(at.xp, at.graph(values), values, grads, call.moving))

    saved, tangents = call.split(operands)
    grads = {name: g for (name, _), g in zip(call.outputs, cotangents) if not is_zero(g)}
    found = call.vmapped(pull)(saved, grads) if grads else {}
    gradients = (found.get(name) if is_undefined_primal(t) else None for name, t in zip(call.moving, tangents))
    return [*(None for _ in saved), *gradients]


def _batch(call: _Linear, operands: Sequence[Array], axes: Sequence[int | None], size: int) -> tuple[Any, int]:
    """Only notes the `vmap`, so that the primitive can still be transposed as a whole."""
    saved, tangents = call.split([x if at is None else jnp.moveaxis(x, at, 0) for x, at in zip(operands, axes)])
    saved_axes, tangent_axes = call.split([None if at is None else 0 for at in axes])
    spread = (jnp.broadcast_to(t, (size, *t.shape)) if at is None else t for t, at in zip(tangents, tangent_axes))
    return tangent_p.bind(*saved, *spread, call=call._replace(mapped=(*call.mapped, saved_axes))), 0


def _tangent_jvp(operands: Sequence[Array], tangents: Sequence[Any], *, call: _Linear) -> Any:
    live = {at: t for at, t in enumerate(tangents) if not is_zero(t)}
    count, outputs = len(call.at.names), tangent_p.bind(*operands, call=call)
    if not live:
        return outputs, [zero(y) for y in outputs]
    if min(live) >= count:  # the point is fixed, so this is the same linear map, with its fused transpose
        moved = (live[at] if at in live else jnp.zeros_like(operands[at]) for at in range(count, len(operands)))
        return outputs, tangent_p.bind(*operands[:count], *moved, call=call)

    def push(changed: dict[int, Array]) -> list[Array]:
        return _push(call, *(changed.get(at, x) for at, x in enumerate(operands)))

    return outputs, jax.jvp(push, ({at: operands[at] for at in live},), (live,))[1]


tangent_p: Primitive = define("gnnops_tangent", _shapes, _push, _batch)


def _kernel_jvp(operands: Sequence[Array], tangents: Sequence[Any], *, call: Application) -> Any:
    moving = {n: t for n, t in call.named(tangents).items() if n in call.op.differentiable and not is_zero(t)}
    full = call._replace(op=call.op.for_gradients(moving)) if moving else call
    op, results = full.op, full.results(operands)
    values = {**call.named(operands), **dict(zip(results, kernel_p.bind(*operands, call=full)))}
    moved = {}
    if moving:
        kept = GRAPH.union(op.saves(moving))
        saved = {name: x for name, x in values.items() if name in kept}
        outputs = {name: y for name, y in results.items() if name in op.differentiable}
        linear = _Linear(full._replace(names=tuple(saved)), tuple(moving), tuple(outputs.items()))
        moved = dict(zip(outputs, tangent_p.bind(*saved.values(), *moving.values(), call=linear)))
    names = call.results(operands)
    return [values[n] for n in names], [moved[n] if n in moved else zero(values[n]) for n in names]


def _kernel_transpose(cotangents: Sequence[Any], *operands: Any, call: Application) -> list[Array]:
    """For `jax.linear_transpose`, and the linear solvers built on it."""
    named = call.named(operands)
    needs = [name for name, x in named.items() if is_undefined_primal(x)]
    shapes = [x.aval if is_undefined_primal(x) else x for x in operands]
    unknown = {*needs, *call._replace(op=call.op.for_gradients(needs)).results(shapes)}
    if unknown.intersection(call.op.saves(needs)):
        raise TypeError(
            f"{call.op} was transposed in {' and '.join(needs)}; expected a sum or a mean that is linear in "
            "its argument. Use jax.vjp for anything else"
        )
    known = {name: x for name, x in named.items() if name not in needs}
    grads = {name: g for name, g in zip(call.results(shapes), cotangents) if not is_zero(g)}
    found = call.op.backward(call.xp, call.graph(known), known, grads, needs) if grads else {}
    return [found.get(name) for name in call.names]


primitive_jvps[kernel_p], primitive_transposes[kernel_p] = _kernel_jvp, _kernel_transpose
primitive_jvps[tangent_p], primitive_transposes[tangent_p] = _tangent_jvp, _pull
