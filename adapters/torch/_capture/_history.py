"""What is remembered of a layer or a function from one call to the next."""

import weakref
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor
from torch.nn.parameter import is_lazy

from .. import _gpu_limits
from .._compile.sizes import example
from . import _context, _state
from ._state import Scope, current

#: The modules through which PyTorch runs a checkpoint or a transform.
_CALLERS = {"torch.utils.checkpoint", "torch._functorch.apis", "torch._functorch.eager_transforms"}


def tensors_in(values: Iterable[Any], found: list[Tensor]) -> list[Tensor]:
    """The tensors among a call's arguments, inside containers and PyG's `Data` too."""
    for value in values:
        if isinstance(value, Tensor):
            found.append(value)
        elif isinstance(value, dict):
            tensors_in(value.values(), found)
        elif isinstance(value, tuple | list):
            tensors_in(value, found)
        elif hasattr(type(value), "stores"):
            tensors_in((item for store in value.stores for item in store.values()), found)
    return found


def edge_counts(tensors: list[Tensor]) -> set[int]:
    """The lengths of the edge lists among `tensors`, or else that of the longest index."""
    shapes = [list(map(example, tensor.shape)) for tensor in tensors if tensor.dtype in (torch.int64, torch.int32)]
    counts = {shape[1] for shape in shapes if len(shape) == 2 and shape[0] == 2}
    return counts or {max((shape[0] for shape in shapes if len(shape) == 1), default=0)}


def _sizes(tensors: list[Tensor]) -> tuple[int, int]:
    integers = floats = 0
    for tensor in tensors:
        if tensor.is_floating_point():
            floats += tensor.numel()
        else:
            integers += tensor.numel()
    return integers, floats


class Rest:
    """After a call that ran no kernel, the next hundred skip capture unless their arguments are larger."""

    def __init__(self, scope: Scope, tensors: list[Tensor]) -> None:
        growth = max(_state.LEAST_WORK / scope.work if scope.work else 0, 1.25)
        if scope.map_share:  # a call whose linear map would run on the kernel must get those bits
            growth = min(growth, max(0.99 / scope.map_share, 1))
        self.most_integers, self.most_floats = (size * growth for size in _sizes(tensors))
        self.calls_left = 100
        #: The GPU, if the call ran on its default stream. A CUDA graph's warm-up is then fused from a smaller size.
        self.eager_gpu = None if scope.gpu is None or _gpu_limits.is_on_side_stream(scope.gpu) else scope.gpu

    def covers(self, tensors: list[Tensor]) -> bool:
        """Whether a call on these skips capture. A checkpoint's never does, since it must run the same way twice."""
        if current.outcomes is not None or torch.are_deterministic_algorithms_enabled() or _context.saving_hook():
            return False
        if self.eager_gpu is not None and _gpu_limits.is_on_side_stream(self.eager_gpu):
            return False
        self.calls_left -= 1
        integers, floats = _sizes(tensors)
        return self.calls_left >= 0 and integers <= self.most_integers and floats <= self.most_floats


class History:
    def __init__(self, owner: Any) -> None:
        #: What the last call of each method left behind, in training and in evaluation.
        self.indices: dict[Any, Any] = {}
        self.rests: dict[Any, Rest | None] = {}
        parts = owner.modules() if isinstance(owner, torch.nn.Module) else ()
        defining = {cls.__module__ for kind in set(map(type, parts)) for cls in kind.__mro__}
        #: The names of the Python modules whose code its calls run, as far as they need stand-ins.
        self.sources = {name for name in defining if not name.startswith("torch.")} | _CALLERS
        self._maps: set[tuple[int, int]] | None = None

    def maps(self, owner: Any) -> set[tuple[int, int]]:
        """The shapes of the owner's linear maps, as far as they are known yet."""
        if self._maps is not None:
            return self._maps
        parts = owner.modules() if isinstance(owner, torch.nn.Module) else ()
        weights = [x for part in parts if not isinstance(part, torch.nn.Embedding) for x in part.parameters(False)]
        shapes = {(x.shape[0], x.shape[1]) for x in weights if not is_lazy(x) and x.ndim == 2}
        self._maps = None if any(map(is_lazy, weights)) else shapes
        return shapes


_histories: weakref.WeakKeyDictionary[Any, History] = weakref.WeakKeyDictionary()


def history_of(owner: Any) -> History:
    return _histories.get(owner) or _histories.setdefault(owner, History(owner))


def forget(owner: Any) -> None:
    """Frees the graphs that were kept for `owner`."""
    _histories.pop(owner, None)
