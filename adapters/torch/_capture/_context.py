"""Questions about the state of PyTorch in which an operation runs."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor

from gnnops._runtime import adapters

from .. import _internals

#: `_compile/regions.py`, once `_compile/dynamo.py` has entered it.
REGIONS: list[Any] = []


def regions() -> Any:
    """Capture's part in `torch.compile`. It imports Dynamo, so it is loaded only once that is in use."""
    assert adapters.compiled_call is not None  # which loads it
    return REGIONS[0]


def inside_autograd_function() -> bool:
    """Whether the `forward` of a custom Function is running, which switches forward-mode gradients off."""
    return not _internals.forward_mode_enabled() and not torch.is_inference_mode_enabled()


def saving_hook() -> Any:
    """The function that packs the tensors saved for backward, such as a checkpoint's; None by default."""
    hooks = _internals.saved_tensor_hooks(True)
    return hooks and hooks[0]


class Setting(NamedTuple):
    """What a tracer records around an operation. A term must be computed in the setting in which it was built."""

    transforms: int = 0
    dual_level: int = -1
    is_exported_with_autocast: bool = False


def setting() -> Setting:
    is_cast = torch.compiler.is_exporting() and any(map(torch.is_autocast_enabled, ("cpu", "cuda")))
    return Setting(len(_internals.transforms() or ()), _internals.dual_level(), is_cast)


def outside_dynamo(function: Callable[..., Any]) -> Callable[..., Any]:
    """Keeps Dynamo from compiling `function`, at no cost while no compiled code is running."""
    disabled = _internals.disable_dynamo(function)

    @functools.wraps(function)
    def call(*args: Any) -> Any:
        is_watched = torch.compiler.is_compiling() or _internals.dynamo_callback()
        return (disabled if is_watched else function)(*args)

    return call


def in_force(mode: type) -> bool:
    """Whether a `TorchFunctionMode` of this class sees the next call."""
    return any(isinstance(other, mode) for other in _internals.function_modes())


@contextlib.contextmanager
def recording(needed: bool) -> Iterator[None]:
    """Records gradients if `needed`, whatever the mode in force: the user's operation ran in another."""
    if needed and not torch.is_grad_enabled():
        with torch.inference_mode(False), torch.enable_grad():
            yield
    else:
        yield


def version(tensor: Tensor) -> int:
    """Counts the changes in place. An inference tensor has no count."""
    return 0 if tensor.is_inference() else _internals.version(tensor)


def memory(tensor: Tensor) -> Any:
    """The same object for tensors that share their storage; None for one that has none of its own."""
    with _internals.no_torch_function():  # a parameter that has no size yet would refuse
        return tensor.untyped_storage() if _internals.has_storage(tensor) else None
