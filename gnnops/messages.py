"""What a message is written with: the annotations of its parameters, and functions of its values.

from gnnops import messages as M

@gnnops.message
def gated(k: M.Dst, q: M.Src, v: M.Src):
    return M.reduce(M.sigmoid(k + q) * v, "sum")
"""

from collections.abc import Callable

from gnnops._messages.values import Dst, Edge, Lookup, PerType, Shared, Src, Value
from gnnops._messages.vocabulary import (
    OFFERED,
    broadcast_to,
    clip,
    concat,
    cross,
    degree,
    dropout,
    einsum,
    layer_norm,
    maximum,
    minimum,
    reduce,
    softmax,
    stack,
    stop_gradient,
    where,
)

__all__ = [
    "Dst",
    "Edge",
    "Lookup",
    "PerType",
    "Shared",
    "Src",
    "Value",
    "broadcast_to",
    "clip",
    "concat",
    "cross",
    "degree",
    "dropout",
    "einsum",
    "layer_norm",
    "maximum",
    "minimum",
    "reduce",
    "softmax",
    "stack",
    "stop_gradient",
    "where",
]
__all__ += OFFERED  # exp, relu, gelu and the compiler's other functions
globals().update(OFFERED)


def __getattr__(name: str) -> Callable[..., Value]:
    """Tells type checkers of the functions in `OFFERED`."""
    raise AttributeError(f"gnnops.messages has no {name}; expected one of {', '.join(sorted(__all__))}")
