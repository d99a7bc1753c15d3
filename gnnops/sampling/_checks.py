"""Argument checks shared by the sampler and the batch loaders."""

from numbers import Integral
from typing import Any

import numpy as np

from gnnops._arrays.dtypes import LIMIT


def integer(name: str, value: Any, low: int, high: int = LIMIT) -> int:
    """`value` as an int in `[low, high)`."""
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise TypeError(f"{name} must be an integer, found {value!r}")
    if not low <= int(value) < high:
        raise ValueError(f"{name} must be from {low} to {high - 1}, found {value}")
    return int(value)


def ids(name: str, values: Any, count: int, dtype: type = np.int64) -> np.ndarray:
    """`values` as a contiguous vector of indices below `count`."""
    array = np.asarray(values)
    if array.ndim != 1:
        raise ValueError(f"{name} must have one axis, found shape {array.shape}")
    if array.size and array.dtype.kind not in "iu":
        raise TypeError(f"{name} must hold integers, found {array.dtype}")
    if array.size and not 0 <= array.min() <= array.max() < count:
        raise ValueError(f"{name} must be from 0 to {count - 1}, found {array.min()} to {array.max()}")
    return np.ascontiguousarray(array, dtype)


def edges(src: Any, dst: Any, num_nodes: int) -> tuple[np.ndarray, np.ndarray]:
    """Both ends of an edge list, as int32."""
    integer("num_nodes", num_nodes, 0)
    integer("the number of edges", np.size(src), 0)
    src, dst = ids("src", src, num_nodes, np.int32), ids("dst", dst, num_nodes, np.int32)
    if len(src) != len(dst):
        raise ValueError(f"src and dst must be equally long, found {len(src)} and {len(dst)}")
    return src, dst


class OverBudget(ValueError):
    """The first item alone exceeds the budget."""


def count_within(what: str, nodes: np.ndarray, edges: np.ndarray, max_nodes: int | None, max_edges: int | None) -> int:
    """How many leading items fit the budget, given the nodes and edges that each adds. At least one must."""
    count = len(nodes)
    for name, sizes, budget in (("nodes", nodes, max_nodes), ("edges", edges, max_edges)):
        if budget is not None and count:
            if sizes[0] > integer(f"max_{name}", budget, 1):
                raise OverBudget(f"max_{name} is {budget}, but {what} alone needs {sizes[0]} {name}")
            count = min(count, int(np.searchsorted(np.cumsum(sizes), budget, side="right")))
    return count
