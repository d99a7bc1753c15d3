"""What is remembered of a layer or a function from one call to the next."""

import math
import weakref
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor
from torch.nn.parameter import is_lazy

from .. import _gpu_limits
from .._compile.sizes import example
from . import _context, _state
from ._state import Scope, Work, current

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


def _shapes(tensors: list[Tensor]) -> list[torch.Size]:
    return [x.shape for x in tensors if not x.is_nested]


def _growth(before: list[torch.Size], now: list[torch.Size]) -> tuple[float, float]:
    """The largest and the least factor by which any one size, or any tensor's number of elements, has changed."""
    factors = [1.0]
    for old, new in zip(before, now):
        if old != new:
            factors += [b / max(a, 1) for a, b in (*zip(old, new), (old.numel(), new.numel()))]
    return max(factors), min(factors)


class Rest:
    """After a call that ran no kernel, the next hundred skip capture if their shapes show that they would run none."""

    def __init__(self, scope: Scope, tensors: list[Tensor]) -> None:
        self.shapes, self.calls_left = _shapes(tensors), 100
        # Where no size was weighed, as on a GPU, a call may grow by a quarter at least.
        self.declined = scope.declined or {Work(min(scope.work or math.inf, _state.LEAST_WORK / 1.25))}
        #: The GPU, if the call ran on its default stream. A CUDA graph's warm-up is then fused from a smaller size.
        self.eager_gpu = None if scope.gpu is None or _gpu_limits.is_on_side_stream(scope.gpu) else scope.gpu

    def covers(self, tensors: list[Tensor]) -> bool:
        """Whether a call on these skips capture. A checkpoint's never does, since it must run the same way twice."""
        if current.outcomes is not None or torch.are_deterministic_algorithms_enabled() or _context.saving_hook():
            return False
        if self.eager_gpu is not None and _gpu_limits.is_on_side_stream(self.eager_gpu):
            return False
        self.calls_left -= 1
        shapes = _shapes(tensors)
        if self.calls_left < 0 or len(shapes) != len(self.shapes):
            return False
        if shapes == self.shapes:
            return True
        most, least = _growth(self.shapes, shapes)
        return all(work.saved(most, least) < _state.LEAST_WORK for work in self.declined)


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
