"""While a `TorchFunctionMode` is in force, Dynamo hands it NumPy's operators as a tensor's methods, which then fail."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

_NUMPY = (np.ndarray, np.generic)
_SAME_NAME = ("neg", "add", "sub", "mul", "pow", "matmul", "lt", "le", "gt", "ge", "ne")
_SPECIAL = ("eq", "floordiv", "invert", "and", "or", "xor", "lshift", "rshift")
#: By the method's name.
_OPERATORS: dict[str, Callable[..., Any]] = {
    **{name: getattr(operator, name) for name in _SAME_NAME},
    **{f"__{name}__": getattr(operator, f"__{name}__") for name in _SPECIAL},
    **{f"{name}_": getattr(operator, f"i{name}") for name in ("add", "sub", "mul", "pow")},
    **{f"bitwise_{name}": getattr(operator, f"__{name}__") for name in ("and", "or", "xor")},
    **{f"__i{name}__": getattr(operator, f"i{name}") for name in ("and", "or", "xor")},
    "div": operator.truediv,
    "div_": operator.itruediv,
    "floor_divide_": operator.ifloordiv,
    "remainder": operator.mod,
    "remainder_": operator.imod,
    "positive": operator.pos,
    "__rsub__": lambda a, b: b - a,
    "__rdiv__": lambda a, b: b / a,
    "__rpow__": lambda a, b: b**a,
    "__rmod__": lambda a, b: b % a,
    "__rfloordiv__": lambda a, b: b // a,
}


def call_as_written(function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    """Makes the call that a mode was handed. If it was an operator on NumPy's values, this applies that instead."""
    if len(args) > 0 and not kwargs and isinstance(args[0], _NUMPY) and function.__name__ in _OPERATORS:
        return _OPERATORS[function.__name__](*args)
    return function(*args, **kwargs or {})
