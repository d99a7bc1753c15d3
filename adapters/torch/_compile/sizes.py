"""Sizes that may be symbols, as under `torch.compile` and `torch.export`.

A plain comparison of a symbol limits the compiled code to sizes with the same answer, or fails if only the data tell
the size. These functions never fail.
"""

from typing import Any

import torch

from .. import _internals

NUMBER = int | float | torch.SymInt | torch.SymFloat


def is_certain(condition: Any) -> bool:
    """Whether a comparison holds for all values of the symbols in it."""
    if type(condition) is bool and not torch.compiler.is_dynamo_compiling():  # Dynamo shows a symbol as a bool
        return condition
    from torch.fx.experimental.symbolic_shapes import statically_known_true  # which takes a second to import

    return statically_known_true(condition)


def is_known(condition: Any) -> bool:
    """Whether a comparison holds now. The code is compiled again for a call with the other answer.

    That is impossible if only the data tell a size, and may be refused if the user has given any size a range. Then
    this is `is_certain`. Dynamo can trace it.
    """
    if type(condition) is bool and not torch.compiler.is_dynamo_compiling():
        return condition
    from torch.fx.experimental.symbolic_shapes import guard_or_false, statically_known_true

    return statically_known_true(condition) if _internals.has_size_with_range() else guard_or_false(condition)


def example(size: Any, unknown: int = 2**30) -> int:
    """What `size` is in the call that is being traced; `unknown` if only the data tell."""
    value = size if type(size) is int else _internals.example_of(size)
    return unknown if value is None else value
