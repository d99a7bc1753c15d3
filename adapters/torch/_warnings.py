"""Says that a layer runs its own code."""

import functools
import warnings


@functools.cache
def warn_of_slower_code(name: str, reason: str) -> None:
    """Once for each class of layer and reason."""
    warnings.warn(f"gnnops left {name} to its own, slower code: {reason}", stacklevel=2)
