"""What stands between a tensor and its memory. PyTorch answers these questions only privately."""

from __future__ import annotations

import contextlib
import functools
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import _C, Tensor
from torch._C import _functorch
from torch._functorch.pyfunctorch import retrieve_current_functorch_interpreter
from torch.autograd import forward_ad
from torch.utils._python_dispatch import _disable_current_modes

transforming = _C._are_functorch_transforms_active

_ORDINARY = (Tensor, torch.nn.Parameter)
_RECORDERS = (_C._TorchDispatchModeKey.FAKE, _C._TorchDispatchModeKey.PROXY)
_mode_count, _has_storage, _jit_tracing = _C._len_torch_dispatch_stack, _C._has_storage, _C._is_tracing
_is_included, _PRE_DISPATCH = _C._dispatch_tls_is_dispatch_key_included, _C.DispatchKey.PreDispatch


def is_unobserved() -> bool:
    """Whether no transform, mode or tracer is running, so that only reverse-mode autograd needs to know of a call."""
    return not (
        transforming()
        or _mode_count()
        or forward_ad._current_level >= 0
        or _jit_tracing()
        or _is_included(_PRE_DISPATCH)
    )


def is_direct(inputs: Sequence[Tensor | None]) -> bool:
    """Whether kernels may read `inputs` without going through a registered operator."""
    for x in inputs:
        # The batched gradients of `is_grads_batched` are of the ordinary type, but have no storage.
        if x is not None and not (type(x) in _ORDINARY and _has_storage(x)):
            return False
    return is_unobserved()


def is_batched_gradient(x: Tensor) -> bool:
    """Whether `x` belongs to the older `vmap` behind `autograd.grad(is_grads_batched=True)`."""
    return _functorch.is_legacy_batchedtensor(x)


def layers(x: Tensor) -> Iterator[Tensor]:
    """`x`, and what each of `torch.func`'s wrappers around it holds."""
    yield x
    while _functorch.is_functorch_wrapped_tensor(x):
        x = _functorch.get_unwrapped(x)
        yield x


def peeled(x: Tensor) -> Tensor:
    """`x` without the wrappers of `grad` and `jvp`, which leave its values alone."""
    while _functorch.is_gradtrackingtensor(x):
        x = _functorch.get_unwrapped(x)
    return x


def requires_grad(x: Tensor) -> bool:
    """At any level. A wrapper speaks only for its own transform, and `vmap`'s always says no."""
    return any(layer.requires_grad for layer in layers(x))


def has_tangent(x: Tensor) -> bool:
    """At any level."""
    if forward_ad._current_level < 0:
        return False
    if not transforming():
        return forward_ad.unpack_dual(x).tangent is not None
    transform = retrieve_current_functorch_interpreter()
    if _functorch.maybe_get_level(x) == transform.level():
        if transform.key() == _functorch.TransformType.Jvp and forward_ad.unpack_dual(x).tangent is not None:
            return True
        x = _functorch.get_unwrapped(x)
    with transform.lower():
        return has_tangent(x)


def is_traced(x: Tensor) -> bool:
    """Whether only operators can read `x`: it is symbolic, or a subclass that keeps its values elsewhere."""
    return type(peeled(x)).__torch_dispatch__ is not Tensor.__torch_dispatch__ or is_symbolic(x)


def is_symbolic(x: Tensor) -> bool:
    """Whether the values of `x` cannot be read now, or reading them would bake them into a recording."""
    return (
        _functorch.is_functorch_wrapped_tensor(peeled(x))
        or any(_C._get_dispatch_mode(key) is not None for key in _RECORDERS)
        or _is_included(_PRE_DISPATCH)
        or _jit_tracing()
    )


def hidden_from_dynamo(backward: Callable[..., Any]) -> Callable[..., Any]:
    """Dynamo would trace into the core when compiled code calls `backward()` on an eager result."""
    disabled = torch._disable_dynamo(backward)  # imports Dynamo when it is first called

    @functools.wraps(backward)
    def call(*args: Any) -> Any:
        return (disabled if "torch._dynamo" in sys.modules else backward)(*args)

    return call


@contextlib.contextmanager
def suspended() -> Iterator[None]:
    """Makes tensors that outlast the transform, mode or trace in force, and that it never sees."""
    watched = _mode_count() or _is_included(_PRE_DISPATCH)
    with (
        _disable_current_modes() if watched else contextlib.nullcontext(),
        _C.DisableTorchFunction(),
        torch.inference_mode(False),
        torch.no_grad(),
        _C._DisableFuncTorch(),
    ):
        yield
