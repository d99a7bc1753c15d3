"""JAX as a library of the core."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Hashable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from gnnops._arrays.arrays import Array, Arrays, Shape
from gnnops._operators.base import Library, Operator
from gnnops._runtime.adapters import Adapter, register
from gnnops._runtime.execute import PreparedLaunch
from gnnops._runtime.libraries import NUMPY, EagerLibrary, plain_library
from gnnops._structure.structure import Sizes, Structure
from gnnops._structure.topology import Topology
from gnnops.adapters.jax import _derivatives, _device, _host_graphs, _kernel, _views  # noqa: F401  (registers rules)
from gnnops.adapters.jax._edges import Traced
from gnnops.adapters.jax._internals import Tracer, eval_context
from gnnops.adapters.jax._primitives import gathered


class Jax(EagerLibrary):
    """Its index arrays may be NumPy's: converting one would narrow it, or under `jit` hide its values."""

    name, module, rank = "JAX", jnp, 1
    checks_when_compiled = False

    def __init__(self, device: str) -> None:
        self.device = device

    @property
    def index_type(self) -> str:  # type: ignore[override]
        return "int64" if jax.enable_x64.value else "int32"

    def apply(self, op: Operator, graph: Structure | None, *inputs: Array) -> tuple[Array, ...]:
        wide = [x.dtype.name for x in inputs if x is not None and x.dtype.itemsize == 8]
        if wide and not jax.enable_x64.value:
            narrow = wide[0].replace("64", "32")
            raise TypeError(
                f"an argument has type {wide[0]}, but jax_enable_x64 is off; expected it to be on, or {narrow}"
            )
        return _kernel.apply(self, op, graph, inputs)

    def launch(self, prepared: PreparedLaunch, topology: Topology, inputs: Sequence[Array]) -> Sequence[Array]:
        """XLA makes every launch, so preparation spares only the checks."""
        op, shapes = prepared.op, prepared.shapes
        named = {name: self.reshape(x, prepared.operand_shape(name)) for name, x in zip(prepared.bound.inputs, inputs)}
        made = dict(zip(op.output_names, self.apply(op, topology, *map(named.get, op.input_names))))
        return [self.reshape(made[name], shapes[name]) if name in shapes else None for name in prepared.bound.outputs]

    def structure(
        self, src: Array, dst: Array, num_src: int | None, num_dst: int | None, gas: bool, validate: bool
    ) -> Structure:
        if not (self.is_traced(src) or self.is_traced(dst)):
            with self.storage.untraced():
                src, dst = (self.storage.from_numpy(x) if isinstance(x, np.ndarray) else x for x in (src, dst))
            return super().structure(src, dst, num_src, num_dst, gas, validate)
        if num_src is None or num_dst is None:
            name = "size" if src is None else "num_nodes"
            raise ValueError(f"{name} is None, and traced indices cannot be read to infer it; expected a count")
        return Traced.build(self, src, dst, Sizes(num_src, num_dst, dst.shape[0], gas))

    def seed(self, seed: Any) -> Array:
        if seed is None:
            raise ValueError(
                "seed is None, and JAX has no generator to draw one from; expected a key such as "
                "jax.random.key(0), or an int"
            )
        if isinstance(seed, int):
            return np.array([[[seed % 2**32, seed % 2**64 >> 32]]], np.uint32)
        if jnp.issubdtype(seed.dtype, jax.dtypes.prng_key):
            seed = jax.random.key_data(seed)
        seed = seed.reshape(-1)
        if seed.size > 1:  # a key's words, of which the high one comes first
            low, high = seed[-1], seed[-2]
        else:
            # Two shifts, because one by the whole width of the type is not defined.
            low = seed[0] if seed.dtype.itemsize >= 4 else seed[0].astype(np.int32)
            high = low >> 16 >> 16
        return jnp.stack([low, high]).astype(np.uint32).reshape(1, 1, 2)

    def require(self, condition: Array, message: str) -> None:
        if not self.is_traced(condition):
            super().require(condition, message)

    def accept(self, array: Array, library: Arrays) -> Array | None:
        if library is NUMPY:
            array = NUMPY.contiguous(np.asarray(array))
            return array.copy() if array.dtype.kind in "iu" else jnp.array(array)
        # A tracer does not say which GPU it is on, so JAX is left to compare them.
        return array if library.name == self.name and "cpu" not in (library.device, self.device) else None

    def dtype(self, x: Array) -> str:
        return x.dtype.name

    def native(self, dtype: str) -> Any:
        return jax.dtypes.canonicalize_dtype(jnp.dtype(dtype))

    def is_traced(self, x: Array) -> bool:
        return isinstance(x, Tracer)

    def detached(self, x: Array) -> Array:
        return jax.lax.stop_gradient(x) if self.is_traced(x) else x

    @property
    def storage(self) -> Library:
        return plain_library(self.device)

    @contextlib.contextmanager
    def untraced(self) -> Iterator[None]:
        """For known arrays alone: work is done now, and its results belong to no trace and to no mesh."""
        with eval_context(), jax.sharding.use_abstract_mesh(_NO_MESH), self._placed():
            yield

    def _placed(self) -> contextlib.AbstractContextManager[Any]:
        if default_library() is self:
            return contextlib.nullcontext()
        return jax.default_device(_device.device_named(self.device))

    def adopt(self, x: Array) -> Array:
        if isinstance(x, jax.Array):
            return x
        # Views are kept, so their type must not depend on the setting of the moment.
        with self.untraced(), jax.enable_x64():
            if self.device == "cpu":
                return _views.note(x, jax.device_put(NUMPY.adopt(x)))
            # A copy, because XLA may overwrite an array that is donated to it. XLA takes only aligned buffers,
            # and its own `copy=True` would read this one from the host.
            with self.storage.untraced():
                aligned = self.storage.contiguous(self.storage.adopt(x))
                return _views.note(x, jnp.array(_device.from_dlpack(aligned)).block_until_ready())

    def exportable(self, x: Array) -> Array:
        """DLPack refuses an array on several devices, even one that each of them holds whole."""
        if len(x.sharding.device_set) == 1:
            return x
        with self.untraced():
            return jax.device_put(x, _device.device_named(self.device))

    def to_numpy(self, x: Array) -> Array:
        return np.asarray(x)

    def from_numpy(self, x: Array) -> Array:
        return jnp.array(x)

    def _keeping(self, x: Array) -> contextlib.AbstractContextManager[Any]:
        """Known indices stay known inside a trace, so that they are checked, and sorted only once."""
        known = not self.is_traced(x) and x.dtype.kind in "iu"
        return self.untraced() if known else contextlib.nullcontext()

    def copy(self, x: Array) -> Array:
        with self._keeping(x):
            return x if self.is_traced(x) else jnp.array(x)

    def astype(self, x: Array, dtype: str) -> Array:
        native = self.native(dtype)
        if x.dtype == native:
            return x
        with self._keeping(x):
            if x.dtype.kind in "iu" and native.kind == "i" and not np.can_cast(x.dtype, native):
                # An index too wide for the new type must stay out of range.
                old, new = np.iinfo(x.dtype), np.iinfo(native)
                x = x.clip(x.dtype.type(max(old.min, new.min)), x.dtype.type(new.max))
            return jnp.asarray(x.astype(native))

    def reshape(self, x: Array, shape: Shape) -> Array:
        constant = _views.constant_of(self, x)
        if constant is not None and shape == (x.size, 1):  # still recognised when it reaches an operator
            return _views.view(self, constant, _views.COLUMN)
        if x.shape != shape and jax.typeof(x).sharding.mesh.explicit_axes:
            # Under a `vmap` whose axis is split, JAX can merge axes or divide them, but not both at once.
            x = gathered(x).reshape(x.size)
        return super().reshape(x, shape)

    def searchsorted(self, ascending: Array, values: Array) -> Array:
        # JAX's bisection fails under a `vmap` whose axis is split.
        if self.is_traced(ascending) and jax.typeof(ascending).sharding.mesh.explicit_axes:
            return jnp.searchsorted(gathered(ascending), values, side="right", method="sort")
        return super().searchsorted(ascending, values)

    def rsqrt(self, x: Array) -> Array:
        return jax.lax.rsqrt(x)


_NO_MESH = jax.sharding.AbstractMesh((), ())


@functools.cache
def library_on(device: str) -> Jax:
    return Jax(device)


def default_library() -> Jax:
    return library_on(_device.name_of(_device.default()))


def library_of(x: Array) -> Jax:
    """A tracer has no device. It is taken to be on the default one, and lowering checks that."""
    if isinstance(x, Tracer):
        return default_library()
    return library_on(_device.name_of(min(x.sharding.addressable_devices, key=lambda device: device.id)))


def _describe(x: Array) -> Hashable:
    return x.shape, x.dtype, x.sharding, jax.enable_x64.value


register(
    Adapter(
        "JAX",
        is_array=lambda x: isinstance(x, jax.Array),
        library_of=library_of,
        library_on=library_on,
        describer=lambda x: None if isinstance(x, Tracer) else _describe,  # a trace runs only once
        fetch_graph=_host_graphs.fetch,
    )
)
