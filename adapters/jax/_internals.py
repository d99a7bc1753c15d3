"""The parts of JAX that it does not promise to keep. No other module imports one.

None has a public equal that keeps arrays on their device and differentiates both ways. So a release that lacks one
gets an error that names the releases that work.
"""

from __future__ import annotations

from typing import Any

import jax

_REMEDY = "gnnops is known to work with JAX 0.10 to 0.12; install one of those, or a newer gnnops"

try:
    from jax.core import Tracer, eval_context
    from jax.experimental.buffer_callback import buffer_callback
    from jax.extend.core import Primitive
    from jax.interpreters.ad import Zero, is_undefined_primal, primitive_jvps, primitive_transposes
    from jax.interpreters.batching import fancy_primitive_batchers
    from jax.interpreters.mlir import lower_fun, register_lowering
except ImportError as error:
    raise ImportError(f"JAX {jax.__version__} lacks something that gnnops needs ({error}). {_REMEDY}.") from error

__all__ = [
    "Primitive",
    "Tracer",
    "Zero",
    "buffer_callback",
    "eval_context",
    "fancy_primitive_batchers",
    "is_undefined_primal",
    "lower_fun",
    "primitive_jvps",
    "primitive_transposes",
    "register_lowering",
    "varying_axes",
]


def varying_axes(x: Any) -> frozenset[Any]:
    """Inside `shard_map`, the mesh axes over which `x` varies."""
    try:
        return jax.typeof(x).manual_axis_type.varying
    except AttributeError as error:
        raise RuntimeError(f"JAX {jax.__version__} lacks what shard_map needs here ({error}). {_REMEDY}.") from error
