"""What stands between a tensor and its memory."""

from __future__ import annotations

import contextlib
import functools
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from gnnops.adapters.torch import _internals
from gnnops.adapters.torch._internals import (
    dispatch_mode_count,
    dual_level,
    export_tracing,
    has_storage,
    hooks_saved_tensors,
    is_wrapped,
    jit_tracing,
    transforming,
    unwrap_once,
)

ORDINARY = (Tensor, torch.nn.Parameter)


def is_unobserved() -> bool:
    """Whether no transform, mode or tracer is running, so that only reverse-mode autograd needs to know of a call."""
    return not (transforming() or dispatch_mode_count() or dual_level() >= 0 or jit_tracing() or export_tracing())


def allows_shortcuts() -> bool:
    """Whether a call may save other tensors for backward than it would under a transform or a mode.

    `checkpoint` runs code twice, perhaps only once under those, and must find the same tensors saved both times.
    """
    hooks = hooks_saved_tensors(True)
    return (not hooks or getattr(hooks[0], "allows_shortcuts", False)) and is_unobserved()


def is_only_compiled() -> bool:
    """Whether `torch.compile` is tracing, with no transform and for no export. Dynamo can trace this."""
    is_compiling = torch.compiler.is_compiling() or bool(_internals.compile_context())
    return is_compiling and not (_internals.is_exporting() or transforming() or dual_level() >= 0)


def is_compiled_for_host(x: Any) -> bool:
    """Whether `x` stands for a dense array of floats on the host, while a back end of `torch.compile` traces."""
    return is_only_compiled() and is_plain(x) and x.is_cpu and x.layout is torch.strided and x.is_floating_point()


def is_direct(inputs: Sequence[Tensor | None]) -> bool:
    """Whether kernels may read `inputs` without going through a registered operator."""
    for x in inputs:
        # The batched gradients of `is_grads_batched` are of the ordinary type, but have no storage.
        if x is not None and not (type(x) in ORDINARY and has_storage(x)):
            return False
    return is_unobserved()


def is_plain(x: Any) -> bool:
    """Whether `x` is a tensor of no subclass, or what a tracer puts in the place of one."""
    return type(x) in ORDINARY or _internals.is_stand_in_type(type(x))


def layers(x: Tensor) -> Iterator[Tensor]:
    """`x`, and what each of `torch.func`'s wrappers around it holds."""
    yield x
    while is_wrapped(x):
        x = unwrap_once(x)
        yield x


def innermost(x: Tensor) -> Tensor:
    """`x` without any of `torch.func`'s wrappers."""
    *_, inner = layers(x)
    return inner


def peeled(x: Tensor) -> Tensor:
    """`x` without the wrappers of `grad` and `jvp`, which leave its values alone."""
    while is_wrapped(x) and _internals.is_grad_wrapper(x):
        x = unwrap_once(x)
    return x


def requires_grad(x: Tensor) -> bool:
    """At any level. A wrapper speaks only for its own transform, and `vmap`'s always says no."""
    return any(layer.requires_grad for layer in layers(x))


def has_tangent(x: Tensor) -> bool:
    """At any level."""
    if dual_level() < 0:
        return False
    if not transforming():
        return forward_ad.unpack_dual(x).tangent is not None
    transform = _internals.innermost_transform()
    if _internals.transform_level(x) == transform.level():
        if transform.key().name == "Jvp" and forward_ad.unpack_dual(x).tangent is not None:
            return True
        x = unwrap_once(x)
    with transform.lower():
        return has_tangent(x)


def is_traced(x: Tensor) -> bool:
    """Whether only operators can read `x`: it is symbolic, or a subclass that keeps its values elsewhere."""
    return type(peeled(x)).__torch_dispatch__ is not Tensor.__torch_dispatch__ or is_symbolic(x)


def is_symbolic(x: Tensor) -> bool:
    """Whether the values of `x` cannot be read now, or reading them would bake them into a recording."""
    return is_wrapped(peeled(x)) or is_tracing()


def is_functionalizing() -> bool:
    """Whether `torch.func.functionalize` is in force, under which no operator of gnnops's can run."""
    transforms = _internals.transforms() if transforming() else None
    return any(transform.key().name == "Functionalize" for transform in transforms or ())


def is_tracing() -> bool:
    """Whether the calls are being recorded, or made on tensors without values."""
    return (
        (dispatch_mode_count() > 0 and (_internals.fake_mode() is not None or _internals.proxy_mode() is not None))
        or export_tracing()
        or jit_tracing()
    )


def hidden_from_dynamo(function: Callable[..., Any]) -> Callable[..., Any]:
    """Dynamo would trace into the core when compiled code calls `backward()` on an eager result."""
    disabled = _internals.disable_dynamo(function)

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        return (disabled if "torch._dynamo" in sys.modules else function)(*args, **kwargs)

    return call


@contextlib.contextmanager
def suspended() -> Iterator[None]:
    """Makes tensors that outlast the transform, mode or trace in force, and that it never sees."""
    watched = dispatch_mode_count() or export_tracing()
    with (
        _internals.no_dispatch_modes() if watched else contextlib.nullcontext(),
        _internals.no_torch_function(),
        torch.inference_mode(False),
        torch.no_grad(),
        _internals.no_transform_stack() if transforming() else contextlib.nullcontext(),
    ):
        yield
