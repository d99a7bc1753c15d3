"""The parts of JAX that it does not promise to keep. No other module imports one.

None has a public equal that keeps arrays on their device and differentiates both ways. So a release that lacks one
gets an error that names the releases that work.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax

_REMEDY = "gnnops is known to work with JAX 0.10 to 0.12; install one of those, or a newer gnnops"

try:
    from jax.core import ShapedArray, Tracer, eval_context, eval_jaxpr
    from jax.experimental.buffer_callback import buffer_callback
    from jax.extend.core import ClosedJaxpr, DebugInfo, Jaxpr, Literal, Primitive, Var
    from jax.interpreters.ad import Zero, is_undefined_primal, primitive_jvps, primitive_transposes
    from jax.interpreters.batching import fancy_primitive_batchers
    from jax.interpreters.mlir import lower_fun, register_lowering
except ImportError as error:
    raise ImportError(f"JAX {jax.__version__} lacks something that gnnops needs ({error}). {_REMEDY}.") from error

__all__ = [
    "Literal",
    "Primitive",
    "Tracer",
    "Zero",
    "buffer_callback",
    "eval_context",
    "eval_jaxpr",
    "fancy_primitive_batchers",
    "is_undefined_primal",
    "lower_fun",
    "primitive_jvps",
    "primitive_transposes",
    "register_lowering",
    "varying_axes",
]


def varying_axes(x: Any) -> frozenset[Any]:
    """Inside `shard_map`, the mesh axes over which an array, or an abstract one, varies."""
    try:
        return (x if isinstance(x, ShapedArray) else jax.typeof(x)).manual_axis_type.varying
    except AttributeError as error:
        raise RuntimeError(f"JAX {jax.__version__} lacks what shard_map needs here ({error}). {_REMEDY}.") from error


def apply_equation(equation: Any, arrays: Sequence[Any], **params: Any) -> list[Any]:
    """One equation of a jaxpr, on other arrays and perhaps with other parameters."""
    inputs, outputs = ([Var(atom.aval) for atom in atoms] for atoms in (equation.invars, equation.outvars))
    alone = equation.replace(invars=inputs, outvars=outputs, params={**equation.params, **params})
    return eval_jaxpr(Jaxpr((), inputs, outputs, [alone], debug_info=_UNNAMED), (), *arrays)


_UNNAMED = DebugInfo("fuse", "an equation", None, None)


def frames_of(equation: Any) -> list[tuple[str, int]]:
    """The files and lines of the calls that made an equation, innermost first."""
    return [(frame.file_name, frame.line_num) for frame in getattr(equation.source_info.traceback, "frames", ())]


def nested_jaxprs(params: dict[str, Any]) -> list[Any]:
    parts = (x for param in params.values() for x in (param if isinstance(param, tuple) else [param]))
    return [x for x in parts if isinstance(x, Jaxpr | ClosedJaxpr)]


def is_closed(jaxpr: Any) -> bool:
    return isinstance(jaxpr, ClosedJaxpr)


def is_plain_call(params: dict[str, Any]) -> bool:
    """Whether a nested `jit` says nothing of where its arrays go, or how it is compiled."""
    shardings = (*params["in_shardings"], *params["out_shardings"])
    return not params["compiler_options_kvs"] and not any(isinstance(x, jax.sharding.Sharding) for x in shardings)


def function_of_sparse_product(params: dict[str, Any]) -> Callable[..., Any]:
    """The function from which JAX compiles a product of a `BCOO` matrix with an array."""
    try:
        from jax.experimental.sparse.bcoo import _bcoo_dot_general_impl
    except ImportError as error:
        raise RuntimeError(f"JAX {jax.__version__} lacks what BCOO needs here ({error}). {_REMEDY}.") from error
    return functools.partial(_bcoo_dot_general_impl, **params)


def source_of_function(closed: Any) -> tuple[str, str]:
    """The name and the file of the function that a jaxpr was traced from."""
    name, _, place = closed.jaxpr.debug_info.func_src_info.partition(" at ")
    return name, place
