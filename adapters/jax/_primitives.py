"""What the adapter's primitives share: definition, types on a mesh, and mapping over a stack."""

from __future__ import annotations

import atexit
import functools
import os
import warnings
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import jax
import numpy as np
from jax.sharding import PartitionSpec

from gnnops._arrays.arrays import Array
from gnnops.adapters.jax import _device
from gnnops.adapters.jax._internals import (
    Primitive,
    Tracer,
    Zero,
    fancy_primitive_batchers,
    lower_fun,
    register_lowering,
    varying_axes,
)


@functools.cache
def _finish_before_exit(platform: str) -> None:
    """JAX lets Python exit with programs still queued, whose callbacks would then crash the process."""
    process = os.getpid()

    @atexit.register
    def finish() -> None:
        if os.getpid() == process:  # a forked child has none of XLA's threads
            for device in jax.local_devices(backend=platform):
                (jax.device_put(np.float32(0), device) + 1).block_until_ready()  # a device works in order


def define(name: str, shapes: Callable[..., Any], evaluate: Callable[..., Any], batch: Any) -> Primitive:
    """A primitive with one hashable parameter, `call`, which has a `device` and comes first in each rule.

    Args:
        shapes: gives the results' shapes and types from the operands'.
        evaluate: computes the results with other primitives.
        batch: takes the operands, their axes and the batch's size, and gives results and their one axis.
    """
    primitive = Primitive(name)
    primitive.multiple_results = True
    compiled = jax.jit(lambda call, *operands: primitive.bind(*operands, call=call), static_argnums=0)

    def eager(*operands: Array, call: Any) -> Any:
        with jax.disable_jit(False):
            return compiled(call, *operands)

    def abstract(*operands: Any, call: Any) -> list[Any]:
        # All operands vary over the same mesh axes; see `vary_alike`.
        like = next((x for x in operands if not x.sharding.mesh.empty), operands[0])
        whole = like.sharding.update(spec=PartitionSpec())
        return [
            like.update(shape=y.shape, dtype=y.dtype, weak_type=False, sharding=whole) for y in shapes(call, *operands)
        ]

    def lower(context: Any, *operands: Any, call: Any) -> Any:
        platforms = tuple(context.platforms or context.module_context.platforms)
        if platforms != (_device.platform_of(call.device),):
            raise ValueError(
                f"the computation is compiled for {' and '.join(platforms)}, but gnnops traced it for "
                f"{call.device}; expected them to agree (see jax.default_device and Graph.to)"
            )
        _finish_before_exit(platforms[0])
        return lower_fun(lambda *operands: evaluate(call, *operands))(context, *operands)

    def batched(axis: Any, operands: Sequence[Array], axes: Sequence[int | None], *, call: Any) -> Any:
        if all(at is None for at in axes):
            outputs, out_axis = primitive.bind(*operands, call=call), None
        else:
            outputs, out_axis = batch(call, [gathered(x) for x in operands], axes, axis.size)
            if axis.explicit_mesh_axis:  # what `vmap` took split, it expects back split
                spec = PartitionSpec(*[None] * out_axis, axis.explicit_mesh_axis)
                outputs = [jax.reshard(y, _sharding(y).update(spec=spec)) for y in outputs]
        return outputs, [out_axis] * len(outputs)

    primitive.def_impl(eager)
    primitive.def_abstract_eval(abstract)
    register_lowering(primitive, lower)
    fancy_primitive_batchers[primitive] = batched
    return primitive


def is_zero(tangent: Any) -> bool:
    return type(tangent) is Zero or tangent.dtype == jax.dtypes.float0


def zero(x: Array) -> Zero:
    return Zero(jax.typeof(x).to_tangent_aval())


def _sharding(x: Array) -> Any:
    return jax.typeof(x).sharding if isinstance(x, Tracer) else x.sharding


def gathered(x: Array) -> Array:
    """`x` whole on each device, where its type says that it is split. Kernels cannot be partitioned."""
    if not any(jax.typeof(x).sharding.spec):
        return x
    warnings.warn(
        "gnnops gathers an array that is split over devices, and every device repeats the operator; call it "
        "inside jax.shard_map to divide the work",
        stacklevel=1,  # one place, so that Python shows it once
    )
    return jax.reshard(x, _sharding(x).update(spec=PartitionSpec()))


def vary_alike(arrays: Iterable[Array], *others: Array) -> list[Array]:
    """Inside `shard_map`, marks each array as varying over every mesh axis that any array given varies over.

    The mark's transpose is what sums the gradient of a shared parameter over the devices.
    """
    arrays = list(arrays)
    if not jax.sharding.get_abstract_mesh().manual_axes:
        return arrays
    axes = frozenset().union(*map(varying_axes, (*arrays, *others)))
    missing = (tuple(sorted(axes - varying_axes(x), key=str)) for x in arrays)
    return [jax.lax.pcast(x, names, to="varying") if names else x for x, names in zip(arrays, missing)]


def loop(primitive: Primitive, call: Any, operands: Sequence[Array], axes: Sequence[int | None]) -> tuple[Any, int]:
    """Batches by one launch for each member of the stack."""

    def step(slices: Sequence[Array]) -> Any:
        return primitive.bind(*(x if at is None else s for x, at, s in zip(operands, axes, slices)), call=call)

    stacks = [None if at is None else jax.numpy.moveaxis(x, at, 0) for x, at in zip(operands, axes)]
    return jax.lax.map(step, stacks), 0
