"""The message that stands for all generated kernels. `oracle.message` has its formula."""

from typing import Any

import gnnops
from gnnops import messages as M


@gnnops.message
def message(x: M.Src, y: M.Dst, edge_x: M.Edge, w: M.Shared) -> Any:
    """A small matrix, a sum along an axis, a softmax and a maximum."""
    m = x + (edge_x @ w).reshape(x.shape)
    return M.reduce(M.softmax((m * y).sum(-1, keepdims=True) * 0.125) * m, "sum"), M.reduce(x * y, "max")
