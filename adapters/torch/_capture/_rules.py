"""What the rules share. A rule records one of PyTorch's calls, or declines it before it has any effect."""

import functools
from collections.abc import Callable
from typing import Any

from torch import SymInt, Tensor

from .._internals import tree_leaves
from . import _state

#: For calls with a lazy argument, by the function's name.
RULES: dict[str, Callable[..., Any]] = {}

_IN_PLACE = {
    f"__i{name}__" for name in ("add", "sub", "mul", "div", "truediv", "floordiv", "mod", "pow", "and", "or", "xor")
}


class Declined(Exception):
    """A rule cannot record this call, so PyTorch runs it."""


@functools.lru_cache(2048)
def name_of(func: Any) -> str:
    """One name for a function's several spellings: `add` for `torch.add` and `__add__`, `add_` for `+=`."""
    name = getattr(func, "__name__", "")
    if name in ("__get__", "__set__"):
        return f"{name.strip('_')} {getattr(func.__self__, '__name__', '')}"
    if name in _IN_PLACE:
        return name[3:-1]
    return name[2:-2] if name.startswith("__") else name


def attempt(rule: Callable[..., Any] | None, func: Any, args: Any, kwargs: Any) -> Any:
    """What `rule` makes of a call, or None if PyTorch must run it."""
    if rule is None or kwargs.get("out") is not None or not _state.active():
        return None
    module = getattr(func, "__module__", None) or "torch"
    if module.partition(".")[0] != "torch" or module.startswith("torch._ops"):
        return None  # it only shares its name with the function that the rule knows
    try:
        return rule(func, *args, **{name: value for name, value in kwargs.items() if name != "out"})
    except Declined:
        return None
    except RuntimeError as error:
        if type(error).__name__ != "GuardOnDataDependentSymNode":
            raise
        return None  # the rule compared a size that only the data tell
    except TypeError as error:
        if error.__traceback__ and error.__traceback__.tb_next:
            raise
        return None  # the rule does not take these arguments


def rule(*names: str, table: dict[str, Callable[..., Any]] = RULES) -> Callable[[Any], Any]:
    """Registers the rule for the functions of these names."""

    def register(function: Any) -> Any:
        table.update(dict.fromkeys(names, function))
        return function

    return register


def require(condition: Any) -> None:
    if not condition:
        raise Declined


def axis_of(dim: Any, ndim: int) -> int:
    """`dim` counted from the start. Under `dynamic=True`, a `dim` from a closure is a `SymInt`."""
    require(type(dim) in (int, SymInt) and -ndim <= int(dim) < ndim)
    return int(dim) % ndim


def written_by(name: str, args: Any, kwargs: Any) -> list[Tensor]:
    """The tensors that a call changes in place."""
    in_place = name.endswith("_") or name in ("setitem", "set data", "set requires_grad") or kwargs.get("inplace")
    targets = (args[:1] or list(kwargs.values())[:1]) if in_place else kwargs.get("out")
    if targets is None:
        return []
    if in_place and len(targets) == 1 and isinstance(targets[0], Tensor):
        return list(targets)
    return [leaf for leaf in tree_leaves(targets) if isinstance(leaf, Tensor)]
