"""Sizes that may be symbols, as under `torch.compile` and `torch.export`.

Comparing a symbol limits the compiled code to sizes with the same answer, or fails if only the data tell the size.
These functions compare without doing so.
"""

from typing import Any

import torch

from .. import _internals

NUMBER = int | float | torch.SymInt | torch.SymFloat


def is_certain(condition: Any) -> bool:
    """Whether a comparison holds for all values of the symbols in it."""
    if type(condition) is bool:
        return condition
    from torch.fx.experimental.symbolic_shapes import statically_known_true  # which takes a second to import

    return statically_known_true(condition)


def example(size: Any, unknown: int = 2**30) -> int:
    """What `size` is in the call that is being traced; `unknown` if only the data tell."""
    value = size if type(size) is int else _internals.example_of(size)
    return unknown if value is None else value
